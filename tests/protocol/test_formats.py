"""What this release does with what a later one, or the previous one, has stored."""

import json
from dataclasses import replace

import pytest

from tests.protocol.rig import parallel
from tests.protocol.steering import supporting
from wavegraph import START, CheckpointError, DamagedRecord, Graph, request_human_input
from wavegraph.coordinator.jobs.migration import Migrator
from wavegraph.graph.builder import program_of
from wavegraph.model.facts import Failed
from wavegraph.model.rows import Failure, Scope, Snapshot
from wavegraph.model.upgrades import upgrade
from wavegraph.store.catalog import Catalog
from wavegraph.store.members import Member, Members
from wavegraph.values.versions import version_of

LATER = {"list": [], "big": 2**70}


def asking():
    graph = Graph("asking").node("ask", lambda state: {"ok": request_human_input("Well?")}).node("last")
    return graph.edge(START, "ask").edge("ask", "last")


def with_later_fields(rows):
    rows["run/"]["later"] = LATER
    rows["scope/0"]["state"]["later"] = LATER
    [question] = (name for name in rows if name.startswith("question/"))
    rows[question]["ask"]["later"] = LATER
    rows["later/1"] = LATER
    return question


def assert_kept(rows, question):
    assert rows[question]["answer"] == "true"
    assert rows["run/"]["later"] == rows[question]["ask"]["later"] == rows["later/1"] == LATER
    assert "later" not in rows["scope/0"]["state"], "it described a snapshot that has been replaced"


def test_a_coordinator_keeps_the_fields_and_rows_that_it_does_not_know(rig):
    run, send = rig.start(asking())
    rig.finish(run, send)
    key = rig.key("run", run._uid)

    def rows():
        return {name: json.loads(text) for name, text in rig.redis.hgetall(key).items() if "/" in name}

    question = with_later_fields(stored := rows())
    rig.redis.hset(key, mapping={name: json.dumps(row) for name, row in stored.items()} | {"format": 2})
    run.answer(run.interrupts()[0].id, True)

    assert rig.finish(run)["_status"] == "done"
    assert_kept(rows(), question)
    assert rig.redis.hget(key, "format") == "2"


def test_a_checkpoint_keeps_the_fields_rows_and_sections_that_its_writer_does_not_know(tmp_path):
    path = tmp_path / "run.json"
    [interrupt] = asking().run(checkpoint=path)["_interrupts"]
    document = json.loads(path.read_text()) | {"format": 2, "later": LATER, "unread": {"1": {"type": "later"}}}
    question = with_later_fields(document["rows"])
    path.write_text(json.dumps(document))

    assert asking().run(checkpoint=path, answers={interrupt["id"]: True})["_status"] == "done"

    document = json.loads(path.read_text())
    assert_kept(document["rows"], question)
    assert (document["format"], document["later"]) == (2, LATER)


def test_a_checkpoint_that_needs_an_unknown_feature_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "run.json"
    asking().run(checkpoint=path)
    document = json.loads(path.read_text()) | {"format": 2}
    document["rows"]["run/"] |= {"features": ["teleport"], "status": "teleporting"}
    path.write_text(text := json.dumps(document))

    with pytest.raises(CheckpointError, match=r"needs the feature 'teleport'.*Upgrade"):
        asking().run(checkpoint=path)

    assert path.read_text() == text


@pytest.mark.parametrize("unknown", [[0], [1, 2], [-1]])
def test_a_reader_skips_the_events_that_it_does_not_know(rig, unknown):
    run, send = rig.start(parallel("a"))
    rig.finish(run, send)
    expected = list(run.events())
    for index in unknown:
        rig.redis.lset(rig.key("run", run._uid, "events"), index, '{"type":"later"}')

    assert list(run.events()) == [event for event in expected if event not in [expected[index] for index in unknown]]


def test_an_unknown_fact_leaves_the_run_to_a_newer_coordinator(rig, caplog):
    run, send = rig.start(parallel("a"))
    inbox = rig.key("run", run._uid, "inbox")
    rig.redis.rpush(inbox, '1 0 {"type":"later"}')
    rig.perform(send)

    rig.wait(10)

    assert run.status() == "running"
    assert "left to a newer coordinator" in caplog.text
    assert "'later', which this release does not know" in str(run.explain())
    rig.redis.lpop(inbox)
    assert rig.finish(run)["_status"] == "done"


def submit_needing(rig, feature):
    program = program_of(parallel("a"))
    topology = replace(program.topology, features=(feature,))
    topology = replace(topology, version=version_of(topology))
    rig.programs[topology.version] = replace(program, topology=topology)
    Catalog(rig.database).publish(topology)
    return rig.client.submit("g"), topology.version


def test_a_process_that_lacks_a_feature_leaves_the_run_to_one_that_has_it(rig, caplog):
    with supporting("teleport"):
        run, version = submit_needing(rig, "teleport")
    before = rig.redis.hgetall(rig.key("run", run._uid))
    assert (before["format"], rig.redis.hget(rig.key("topologies"), version)[:2]) == ("2", "2 ")

    assert rig.wait(5) == []
    assert rig.redis.hgetall(rig.key("run", run._uid)) == before
    assert "left to a newer coordinator: the run's record needs the feature 'teleport'" in caplog.text
    with supporting("teleport"):
        [send] = rig.advance(run)

    assert not rig.claim(send)
    assert "left to a newer worker: the run's record needs the feature 'teleport'" in caplog.text
    for act in (run.history, lambda: run.delete(force=True), lambda: Catalog(rig.database).topology(version)):
        with pytest.raises(DamagedRecord, match="Upgrade"):
            act()
    with supporting("teleport"):
        assert rig.finish(run, *rig.wait(3))["_status"] == "done"


def test_a_coordinator_that_lacks_a_feature_leaves_the_runs_migration_to_one_that_has_it(rig):
    members = Members(rig.database)
    with supporting("teleport"):
        run, old = submit_needing(rig, "teleport")
        rig.advance(run)
    members.beat(Member("worker", graphs={"g": old}), 1)
    new = rig.publish(parallel("a", "b"))
    members.beat(Member("worker", graphs={"g": new}), 100)
    rig.database.time += 2

    assert not Migrator(rig.database, 0, 10).move_orphans(), "it would ask again without a pause"
    with supporting("teleport"):
        Migrator(rig.database, 0, 10).move_orphans()
        rig.advance(run)

    assert rig.redis.hget(rig.key("run", run._uid), "version") == new


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_explain_says_that_a_run_waits_for_a_newer_process(rig, role):
    members = Members(rig.database)
    with supporting("teleport"):
        run, version = submit_needing(rig, "teleport")
    members.beat(Member(role, graphs={"g": version}), 10)
    waits = f"needs 'teleport', which every live {role} is too old for"

    with supporting("teleport"):
        assert waits in str(run.explain()).replace("\n", " ")
        members.beat(Member(role, graphs={"g": version}), 10)
        assert "too old" not in str(run.explain())


def test_a_run_that_needs_no_feature_is_written_for_the_previous_release_too(rig):
    run, send = rig.start(parallel("a"))
    rig.finish(run, send)

    assert rig.redis.hmget(rig.key("run", run._uid), "format", "features") == ["1", None]


@pytest.mark.parametrize(
    ("message", "kind"), [("KeyError: 'x'", "KeyError"), ("Boom", "Boom"), ("2 of 3 items failed: x", "NodeError")]
)
def test_a_failure_of_format_1_gets_its_type(message, kind):
    assert upgrade(Failed(failure=Failure(message))).failure == Failure(message, type=kind)


def test_a_scope_of_format_1_gets_the_errors_that_came_before_its_visit_limits():
    errors = {"a": "OSError: x; y; max_visits=3 reached", "b": "max_visits=1 reached", "c": "max_visits=1 reached"}
    stored = Scope(0, "identity", Snapshot(0, 0, 0, 0), errors=errors, limited=["a", "b"])

    upgraded = upgrade(stored)

    assert (upgraded.own_errors, upgraded.errors, stored.own_errors) == ({"a": "OSError: x; y", "b": ""}, errors, {})
    assert upgrade(upgraded) is upgraded


def test_a_fork_keeps_an_error_that_only_looks_like_a_visit_limit(rig):
    def fail(state):
        raise ValueError("the bank says; max_visits=2 reached")

    graph = Graph("g").node("a", fail, on_error="b").node("b").edge(START, "a")
    run, send = rig.start(graph)
    errors = rig.finish(run, send)["errors"]

    assert rig.finish(run.fork(1))["errors"] == errors == {"a": "ValueError: the bank says; max_visits=2 reached"}
