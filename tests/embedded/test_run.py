import json
import os
import signal

import pytest

from tests.embedded.commands import GRAPHS, descendants, started, the_one_error, wait_until_gone, wavegraph


def test_a_run_ignores_the_users_cluster_and_prints_only_its_result(tmp_path, redis_server):
    (tmp_path / "celery.py").write_text("raise SystemExit('a Django project has one of these')")
    theirs = {"WAVEGRAPH_URL": redis_server.url, "WAVEGRAPH_PREFIX": "theirs"}
    theirs["WAVEGRAPH_ARCHIVE"] = f"sqlite:///{tmp_path}/theirs.db"
    before = set(redis_server.client.keys("wavegraph*"))  # other tests share this server

    done = wavegraph("run", f"{GRAPHS}:hello", "--input", '{"name": "Ada"}', cwd=tmp_path, **theirs)

    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["greeting"] == "hello Ada"
    assert result["parent"] != os.getpid()
    assert "printed by a node" in done.stderr and "■ greet" in done.stderr
    assert redis_server.client.keys("theirs*") == [] == list(tmp_path.glob("theirs.db*"))
    assert set(redis_server.client.keys("wavegraph*")) == before


def test_a_local_run_stays_in_the_commands_process_and_shows_no_private_key(tmp_path):
    done = wavegraph("run", f"{GRAPHS}:hello", "--local", "--input", '{"name": "Ada"}', cwd=tmp_path)

    result = json.loads(done.stdout)
    assert (done.returncode, result["_status"], result["parent"]) == (0, "done", os.getpid())
    assert "hidden" not in done.stdout + done.stderr


def test_a_failed_run_exits_with_1(tmp_path):
    done = wavegraph("run", f"{GRAPHS}:hello", "--local", cwd=tmp_path)

    assert (done.returncode, json.loads(done.stdout)["errors"]) == (1, {"greet": "KeyError: 'name'"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_is_left_after_a_signal_in_mid_run(number, tmp_path, ledger):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    state = json.dumps({"ledger": str(ledger)})
    with started("run", f"{GRAPHS}:held", "--input", state, cwd=tmp_path, TMPDIR=scratch) as command:
        of_the_node = int(ledger.wait_for_call("hold"))
        processes = descendants(command.pid)
        assert of_the_node in [process.pid for process in processes]
        assert list(scratch.glob("wavegraph-*"))

        command.signal_group(number)

        assert command.wait() == (-9 if number == signal.SIGKILL else 130)
        wait_until_gone(processes)
        assert list(scratch.glob("wavegraph-*" if number == signal.SIGKILL else "*")) == []
        assert "Traceback" not in command.output()


def test_a_run_whose_worker_dies_says_so_instead_of_waiting(tmp_path, ledger):
    state = json.dumps({"ledger": str(ledger)})
    with started("run", f"{GRAPHS}:held", "--pool", "threads", "--input", state, cwd=tmp_path) as command:
        of_the_node = int(ledger.wait_for_call("hold"))
        processes = descendants(command.pid)
        worker = next(process for process in processes if process.pid == of_the_node).parent()

        worker.kill()

        assert command.wait() != 0
        assert f"error: the local worker (pid {worker.pid}) was killed by signal 9" in command.output()
        wait_until_gone(processes)


MALFORMED = """
from wavegraph import START, Graph
g = Graph("g").node("plan", print).edge(START, "plna")
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "broken"], "No module named 'not_installed'"),
        (["dev", "brokn"], "Did you mean 'broken'?"),
        (["run", "malformed.py"], "Did you mean 'plan'?"),
        (["dev", "malformed"], "Did you mean 'plan'?"),
        (["run", GRAPHS], "Choose one"),
        (["run", f"{GRAPHS}:hello", "--input", "{name: 1}"], "not JSON"),
        (["run", f"{GRAPHS}:typed", "--input", '{"name": 1}'], "name"),
        (["demo", "nowhere"], "does not exist"),
    ],
)
def test_bad_input_is_refused_before_a_server_starts(arguments, expected, tmp_path):
    (tmp_path / "broken.py").write_text("import not_installed")
    (tmp_path / "malformed.py").write_text(MALFORMED)
    (tmp_path / "a file").touch()

    # With no server on PATH and no cache to fetch one into, getting that far would give another error.
    done = wavegraph(*arguments, cwd=tmp_path, PATH="", HOME=tmp_path / "a file", XDG_CACHE_HOME=tmp_path / "a file")

    assert expected in the_one_error(done)
    assert not (tmp_path / ".wavegraph").exists()
