import asyncio
import json
import re
import sys

import pytest

from tests.client import graphs
from tests.client.helpers import at_rest, finding
from tests.support.waiting import PATIENCE
from wavegraph import Runner


def test_submit_prints_the_id_and_nothing_else(wavegraph, client):
    done = wavegraph("submit", "double", "--input", '{"n": 2}')

    assert (done.code, done.err) == (0, "")
    assert client.get(done.out.removesuffix("\n")).result(PATIENCE)["n"] == 4


def test_as_a_process_the_result_goes_to_stdout_and_the_trace_to_stderr(live):
    done = live.command("submit", "double", "--input", "-", "--wait", stdin='{"n": 21}')

    assert (done.returncode, json.loads(done.stdout)["n"]) == (0, 42)
    assert "■ double" in done.stderr


@pytest.mark.parametrize(("graph", "code"), [("maze", 0), ("spin", 1), ("stall", 1), ("clash", 1), ("review", 3)])
def test_the_exit_code_tells_how_the_run_ended(wavegraph, graph, code):
    assert wavegraph("submit", graph, "--id", f"exit-{graph}", "--wait").code == code
    assert wavegraph("watch", f"exit-{graph}").code == code
    assert wavegraph("status", f"exit-{graph}", "--json").json["id"] == f"exit-{graph}"


def test_runs_says_how_to_get_the_next_page(wavegraph, client):
    for n in range(3):
        at_rest(client, "typed", {"topic": "tides"}, run_id=f"page\x1b{n}")

    first = wavegraph("runs", "--graph", "typed", "--status", "done", "--limit", 2)
    second = wavegraph("runs", "--graph", "typed", "--cursor", first.err.split()[-1], "--json")

    assert [line.split()[0] for line in first.out.splitlines()] == ["RUN", r"page\x1b2", r"page\x1b1"]
    assert second.json["runs"][0]["id"] == "page\x1b0"


def test_status_shows_the_traceback_and_retry_follows_only_what_is_new(wavegraph, client, gate, ledger):
    run = at_rest(client, "press", gate)

    assert re.search(r"status +failed\n.*raise ValueError", wavegraph("status", run.id).out, re.DOTALL)
    assert wavegraph("status", run.id, "--json").json["result"]["errors"] == {"print": "ValueError: out of ink"}

    ledger.open("mended")
    done = wavegraph("retry", run.id, "--wait", "--private", '{"_key": 1}')

    assert (done.code, done.json["had_key"]) == (0, True)
    assert "▶ draft" not in done.err
    assert "nothing to retry" in wavegraph("retry", run.id).err


def test_watch_gives_an_event_a_line(wavegraph, client):
    run = at_rest(client, "double", {"n": 1})

    events = [json.loads(line) for line in wavegraph("watch", run.id, "--json", "--after", 2).out.splitlines()]

    assert [event["seq"] for event in events] == list(range(3, run.summary().seq + 1))
    assert events[-1]["state"] == {"n": 2}


def test_explain_and_cancel(wavegraph, client):
    run = client.submit("painter")
    finding(run, "no_worker")

    assert "`wavegraph worker MODULE --queue gpu`" in wavegraph("explain", run.id).out
    assert wavegraph("explain", run.id, "--json").json["findings"][0]["nodes"] == ["paint"]
    assert wavegraph("cancel", run.id, "--wait").json["_status"] == "cancelled"
    assert "had ended already, as cancelled" in wavegraph("cancel", run.id).err


@pytest.mark.parametrize(("flags", "undone"), [([], ["book"]), (["--no-undo"], [])])
def test_cancel_undoes_unless_it_is_told_not_to(wavegraph, client, flags, undone):
    done = wavegraph("cancel", at_rest(client, "booking").id, "--wait", *flags)

    assert (done.json["_undone"], "book:undo" in done.err) == (undone, bool(undone))


def test_delete_spares_a_paused_run_unless_forced(wavegraph, client):
    run = at_rest(client, "review")

    assert "the run is paused" in wavegraph("delete", run.id).err
    assert wavegraph("delete", run.id, "--force", "--json").json == {"id": run.id, "deleted": True}
    assert "there is no run" in wavegraph("status", run.id).err


def test_workers_and_doctor(wavegraph, client):
    version = client.describe("narrow").version

    assert re.search(rf"^narrow@{version} +narrow +1 +0$", wavegraph("workers").out, re.MULTILINE)
    assert sorted(each["slots"] for each in wavegraph("workers", "--json").json["workers"]) == [1, 8]
    assert re.search(r"^ok +workers +2 alive, with 9 slots", wavegraph("doctor").out, re.MULTILINE)
    assert (wavegraph("doctor", "--json").code, wavegraph("doctor", "--prefix", "nobody-here").code) == (0, 1)


def test_history_then_fork(wavegraph, client, gate):
    run = at_rest(client, "press", gate | {"text": "ab"})

    _, first, second = wavegraph("history", run.id).out.splitlines()

    assert re.match(r'1 +[\d,]+ ms +draft +draft="abab.* … .*abab"$', first)
    assert second.endswith("print (failed)")
    assert wavegraph("history", run.id, "--json").json["waves"][0]["changes"] == {"draft": "ab" * 100}
    assert wavegraph("history", run.id, "--wave", 0).json == gate | {"text": "ab", "errors": {}}
    forked = wavegraph("fork", run.id, 1, "--patch", '{"mended": true}', "--wait").json
    assert forked["printed"] is True
    assert f"Forked from {run.id!r} after wave 1, with mended=true." in wavegraph("history", forked["_run_id"]).out


def test_export_writes_a_file_here_and_replaces_none_unasked(wavegraph, client, gate, ledger, tmp_path):
    at_rest(client, "press", gate, run_id="../inkless")
    path = tmp_path / wavegraph("export", "../inkless").out.strip()
    ledger.open("mended")

    assert path.resolve().parent == tmp_path
    assert graphs.press.run(checkpoint=path)["_status"] == "done"
    assert "Add --force" in wavegraph("export", "../inkless").err
    assert json.loads(path.read_text())["status"] == "done"
    assert wavegraph("export", "../inkless", path, "--force", "--json").json["file"] == str(path)
    assert json.loads(path.read_text())["status"] == wavegraph("export", "../inkless", "-").json["status"] == "failed"


@pytest.mark.parametrize(
    ("command", "key"),
    [("plan --json", "waves"), ("migrate --json --check", "stranded"), ("run --local", "_status")],
)
def test_what_a_module_prints_is_no_part_of_the_data(wavegraph, tmp_path, monkeypatch, command, key):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = tmp_path / f"chatty{key}.py"
    module.write_text("from wavegraph import Graph\nprint('hello')\ng = Graph('chatty').node('a').edge('START', 'a')")

    done = wavegraph(*command.split(), module)

    assert key in done.json and "hello" in done.err


def test_export_to_a_checkpointer(wavegraph, live, client):
    run = at_rest(client, "approval", {"title": "Tides"})

    assert wavegraph("export", run.id, "--to", live.url).code == 0

    assert asyncio.run(Runner.arun_graph_from_checkpoint(live.url, run.id, True, graph=graphs.approval))["ok"] is True


def test_a_parent_and_its_child_name_each_other(wavegraph):
    trace = wavegraph("submit", "delegate", "--id", "elder", "--input", '{"n": 2}', "--wait").err

    [child] = wavegraph("children", "elder", "--json").json["runs"]

    assert child["id"] in trace and child["id"] in wavegraph("children", "elder").out
    assert re.search(r"parent +elder", wavegraph("status", child["id"]).out)
    assert "child of elder" in wavegraph("watch", child["id"]).out
