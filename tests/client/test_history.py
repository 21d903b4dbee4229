import json
import re

import pytest

from tests.client import graphs
from tests.client.helpers import at_rest, finding, record_key
from tests.support.waiting import PATIENCE
from wavegraph import InvalidInput, RunConflict, WavegraphWarning


def essence(result):
    return {key: value for key, value in result.items() if key not in ("_run_id", "_ms")}


def resumed(graph, run, folder, state=None, **options):
    (folder / "run.json").write_text(run.export())
    return graph.run(state, checkpoint=folder / "run.json", **options)


def test_history_lists_what_each_wave_changed(client, gate):
    run = at_rest(client, "press", gate | {"text": "ab"})

    first, second = run.history()

    assert (first.number, first.wrote, first.changes) == (1, {"draft": ["draft"]}, {"draft": "ab" * 100})
    assert (second.nodes, second.changes, second.errors) == (["print"], {}, {"print": "ValueError: out of ink"})
    assert first.started <= first.ended <= second.started
    assert (run.history(after=1), run.history(limit=1), run.history(after=2)) == ([second], [first], [])


def test_the_state_at_any_wave(client):
    run = at_rest(client, "laps", {"n": 0, "until": 45})  # long enough for the state to be written whole again

    assert [run.state(wave)["n"] for wave in range(46)] == list(range(46))
    assert [wave.changes for wave in run.history()] == [{"n": n} for n in range(1, 46)]
    assert run.state() == {"n": 45, "until": 45, "errors": {}}


def test_an_open_wave_has_changed_nothing_and_cannot_be_forked(client):
    run = at_rest(client, "approval", {"title": "Tides"})

    assert [(wave.ended, wave.changes) for wave in run.history()] == [(None, {})]
    with pytest.raises(InvalidInput, match=r"has no wave 1\. Choose from 0, its input, to 0"):
        run.fork(1)


@pytest.mark.parametrize("graph", ["maze", "stall", "spin", "rescued"])
def test_a_fork_at_any_wave_ends_as_its_source_did(client, graph):
    source = at_rest(client, graph)
    expected = source.result()

    forks = [source.fork(wave) for wave in range(len(expected["_waves"]) + 1)]

    assert [essence(fork.result(PATIENCE)) for fork in forks] == [essence(expected)] * len(forks)
    assert essence(forks[1].fork(len(forks) - 1).result(PATIENCE)) == essence(expected)


@pytest.mark.parametrize("wave", [1, 2])
def test_a_patched_fork_has_new_keys_and_leaves_its_source_alone(live, client, redis_server, gate, ledger, wave):
    source = at_rest(client, "press", gate | {"text": "ab"})
    before = redis_server.client.hgetall(record_key(live, source))

    result = source.fork(wave, {"mended": True}).result(PATIENCE)

    assert (result["_status"], result["errors"], result["printed"]) == ("done", {}, True)
    assert (ledger.count("draft"), len(set(ledger.notes("print")))) == (1, 2)
    assert redis_server.client.hgetall(record_key(live, source)) == before


@pytest.mark.parametrize("first", [0, 2])
def test_a_fork_of_a_fork_keeps_the_first_patch_unless_it_goes_back_before_it(client, first):
    source, patch = at_rest(client, "laps", {"n": 0, "until": 4}), {"n": first + 0.5, "note": "long " * 100}
    fork = source.fork(first, patch)
    fork.result(PATIENCE)
    assert fork.history()[:first] == source.history()[:first]
    assert fork.state(first) == source.state(first) | patch

    for wave in range(4):
        second = fork.fork(wave, {"more": 1})
        result, is_kept = second.result(PATIENCE), wave >= first
        assert (result["n"] % 1, "note" in result, result["more"]) == (0.5 * is_kept, is_kept, 1)
        lineage = [(each.source, each.wave, each.patch) for each in second.lineage()]
        assert lineage == [(source.id, first, patch)] * is_kept + [(fork.id, wave, {"more": 1})]
    assert source.lineage() == []


def test_a_fork_after_a_retry_counts_turns_apart_from_visits(client, gate, ledger):
    source = at_rest(client, "press", gate)
    ledger.open("mended")
    source.retry()
    expected = source.result(PATIENCE)

    fork = source.fork(3)

    assert essence(fork.result(PATIENCE)) == essence(expected)
    assert json.loads(fork.export())["rows"]["node/0/print"]["visits"] == 1


def test_a_fork_outlives_its_source(client, gate, ledger):
    source = at_rest(client, "press", gate | {"text": "ab"})
    fork = source.fork(1)
    fork.result(PATIENCE)
    source.delete()
    ledger.open("mended")

    fork.retry()

    assert fork.result(PATIENCE)["draft"] == fork.history()[0].changes["draft"] == "ab" * 100


def test_a_fork_with_an_id_is_safe_to_repeat(client):
    source = at_rest(client, "double", {"n": 1})
    first = source.fork(0, {"n": 5}, run_id="what-if")

    assert first.result(PATIENCE)["n"] == 10
    assert source.fork(0, {"n": 5}, run_id="what-if").summary() == first.summary()
    with pytest.raises(RunConflict, match="Choose another id"):
        source.fork(1, {"n": 5}, run_id="what-if")


@pytest.mark.parametrize("wave", [0, 1])
def test_a_fork_needs_its_private_keys_again(client, gate, wave):
    source = at_rest(client, "press", gate | {"_key": "secret"})

    with pytest.warns(WavegraphWarning, match="'_key'"):
        without = source.fork(wave, {"mended": True})
    with_it = source.fork(wave, {"mended": True}, private={"_key": "secret"})

    assert (without.result(PATIENCE)["had_key"], with_it.result(PATIENCE)["had_key"]) == (False, True)
    assert "secret" not in with_it.export() + repr(with_it.history())


@pytest.mark.parametrize(
    ("wave", "patch", "words"),
    [
        (-1, None, "has no wave -1"),
        ("1", None, "has no wave '1'"),
        (1, [], "the patch must be a dict"),
        (1, {"_key": 1}, "Give private ones as `private`"),
        (1, {"copies": "many"}, "copies: 'many' is not of type 'integer'"),
        (1, {"extra": float("nan")}, "extra is the float nan"),
    ],
)
def test_a_bad_fork_stores_nothing(client, wave, patch, words):
    source = at_rest(client, "typed", {"topic": "tides"})

    with pytest.raises(InvalidInput, match=re.escape(words)):
        source.fork(wave, patch)

    assert client.runs("typed")[0].id == source.id


@pytest.mark.parametrize("graph", [graphs.press, graphs.nested], ids=["flat", "nested"])
def test_an_exported_failure_goes_on_in_one_process(client, gate, ledger, tmp_path, graph):
    run = at_rest(client, graph.name, gate | {"text": "ab"})
    ledger.open("mended")

    result = resumed(graph, run, tmp_path)

    assert (result["_status"], result["draft"], ledger.count("draft")) == ("done", "ab" * 100, 1)
    assert run.status() == "failed"


def test_an_exported_pause_takes_its_answer_in_one_process(client, tmp_path):
    run = at_rest(client, "approval", {"title": "Tides"})

    assert resumed(graphs.approval, run, tmp_path, answers={run.interrupts()[0].id: True})["ok"] is True
    assert run.status() == "paused"


def test_a_running_run_is_exported_without_its_deadline(client, gate, ledger, tmp_path):
    run = client.submit("nested_slow", gate, deadline=500)
    finding(run, "running")
    (tmp_path / "run.json").write_text(text := run.export())
    ledger.open("go")

    assert graphs.nested_slow.run(checkpoint=tmp_path / "run.json")["wait"] is True
    assert "deadline" not in json.loads(text)["rows"]["run/"]


def test_an_export_includes_what_no_coordinator_has_seen(cluster, tmp_path):
    run = cluster.client.submit(graphs.double, {"n": 21})

    assert resumed(graphs.double, run, tmp_path, {"n": 21})["n"] == 42
    assert run.history() == []
    with pytest.raises(RunConflict, match="no coordinator has started it"):
        run.state()
