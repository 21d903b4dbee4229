"""When coordinators begin to use what the previous release cannot read."""

import json
import signal

import pytest

from tests.protocol.rig import Rig
from tests.support.waiting import PATIENCE, wait_for
from tests.upgrade import reader
from wavegraph import END, START, Graph, Replace, RunConflict

chat = Graph("chat", reducers={"said": "append"}).node("say", lambda state: {"said": ["x" * 3_000]}, max_visits=9)
chat.edge(START, "say").router("say", lambda state: len(state["said"]) < 4, {True: "say", False: END})
asking = Graph("asking").ask("ask", "Well?", key="ok").edge(START, "ask")
reset = Graph("reset", reducers={"said": "append"}).node("reset", lambda state: {"said": Replace([])})
reset.edge(START, "reset")


def stop(*processes):
    for process in processes:
        process.signal_group(signal.SIGTERM)
        process.wait()


def test_no_feature_is_used_beside_an_old_process_or_while_a_rollback_is_allowed(cluster, redis_server, release):
    def format_of_a_run():
        run = cluster.client.submit("chat")
        assert len(run.result(PATIENCE)["said"]) == 4
        return redis_server.client.hget(f"{cluster.prefix}:run:{run._uid}", "format")

    def older():
        return [check.text for check in cluster.client.doctor() if check.name == "releases"]

    cluster.worker(__name__, pool="threads")
    old = cluster.coordinator(release=release)
    new = cluster.coordinator()
    [text] = older()
    assert (format_of_a_run(), f"-{old.pid}-" in text) == ("1", True)

    stop(old, new)
    new = cluster.coordinator(WAVEGRAPH_ALLOW_ROLLBACK=1)
    assert (format_of_a_run(), older()) == ("1", [])

    stop(new)
    cluster.coordinator()
    assert format_of_a_run() == "2"


def test_a_signal_is_refused_and_harms_no_run_while_all_coordinators_are_old(cluster, release):
    cluster.worker(__name__, pool="threads")
    cluster.coordinator(release=release)
    run = cluster.client.submit("asking")
    [question] = run.result(PATIENCE)["_interrupts"]

    with pytest.raises(RunConflict, match="every live coordinator that handles it is of a release without signals"):
        run.signal("paid")

    run.answer(question["id"], True)
    assert run.result(PATIENCE)["_status"] == "done"


def test_an_old_coordinator_leaves_a_replace_to_a_new_one_and_explain_says_so(cluster, release):
    cluster.worker(__name__, pool="threads")
    cluster.coordinator(release=release)
    run = cluster.client.submit("reset", {"said": ["old"]})

    wait_for(lambda: "needs 'composition', which every live coordinator" in str(run.explain()), "the explanation")

    cluster.coordinator()
    assert run.result(PATIENCE)["said"] == []


def test_the_old_client_reads_a_run_whose_requests_are_recorded(redis_server, release):
    rig = Rig(redis_server.url)
    run = rig.submit(asking)
    rig.finish(run)
    run.answer(run.interrupts()[0].id, True, by="ana", reason="checked")
    rig.finish(run)

    seen = json.loads(release.run("-m", reader.__name__, "view_all", redis_server.url, rig.database.endpoint.prefix))

    events = seen[run.id]["events"]
    assert [event["seq"] for event in events] == [event.seq for event in run.events()]
    [move] = [event for event in events if event["type"] == "graph_migrate"]
    assert move["from_version"] == move["to_version"] and "answer by ana: checked" in move["warnings"][0]
