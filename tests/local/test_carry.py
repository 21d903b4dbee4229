"""In one process, a checkpoint stands for a series: each input starts its next run."""

import asyncio

import pytest

from tests.protocol.test_series import Typed, chat
from wavegraph import START, CheckpointConflictError, Graph, GraphError, InvalidInput, Runner
from wavegraph.checkpoints import MemoryCheckpointer
from wavegraph.graph.builder import program_of
from wavegraph.testing import crash_test, run_graph


@pytest.fixture
def say(tmp_path):
    def say(text, **options):
        return chat().run(text and {"messages": [text]}, checkpoint=tmp_path / "ana.json", **options)

    return say


def test_each_input_is_a_turn_and_a_failed_turn_carries_nothing(say):
    long = "x" * 5_000
    results = [say(text) for text in (long, "fail", "fail", "yes", "yes")]

    assert [each["_status"] for each in results] == ["done", "failed", "failed", "done", "done"]
    assert results[-1]["messages"] == [long, f"re: {long}", "yes", "re: yes", "yes", "re: yes"]
    assert (results[-1]["turns"], results[-1]["_waves"]) == (3, [["reply"]])
    assert say(None) == results[-1]


def test_a_repeated_run_id_is_no_new_turn(say):
    assert [say("a", run_id=run_id)["turns"] for run_id in ("one", "one", "two")] == [1, 1, 2]


def test_a_paused_run_is_busy_until_it_is_answered(say):
    say("a")
    [question] = say("ask")["_interrupts"]

    with pytest.raises(CheckpointConflictError, match="has a run that is paused"):
        say("b")
    say(None, answers={question["id"]: "yes"})

    assert say("b")["messages"] == ["a", "re: a", "ask", "re: ask", "b", "re: b"]


def test_a_second_run_at_the_same_time_is_refused():
    async def main():
        checkpointer, began, go = MemoryCheckpointer(), asyncio.Event(), asyncio.Event()

        async def wait(state):
            began.set()
            await go.wait()

        graph = Graph("slow", reducers={"n": "sum"}, carry=["n"]).node("wait", wait).edge(START, "wait")
        first = asyncio.create_task(Runner.arun_graph(graph, {"n": 1}, checkpointer, "ana"))
        await began.wait()
        with pytest.raises(CheckpointConflictError):
            await Runner.arun_graph(graph, {"n": 1}, checkpointer, "ana")
        go.set()
        await first
        return [event async for event in Runner.arun_graph_streamed(graph, {"n": 10}, checkpointer, "ana")]

    events = asyncio.run(main())

    assert (events[0].type, events[0].seq, events[-1].state) == ("graph_start", 1, {"n": 11})


def test_a_typed_input_is_checked_together_with_what_is_carried(tmp_path):
    graph = Graph("typed", state=Typed, carry=["user", "mood"]).node("note").edge(START, "note")
    graph.run({"user": "ana", "mood": "cross"}, checkpoint=tmp_path / "run.json")

    with pytest.raises(InvalidInput, match="mood"):
        graph.run({"mood": 3}, checkpoint=tmp_path / "run.json")

    assert graph.run({}, checkpoint=tmp_path / "run.json")["user"] == "ana"
    assert graph.run(Typed(user="ben"), checkpoint=tmp_path / "run.json")["mood"] == "cross"


def test_the_test_kit_resumes_such_a_graph_as_any_other():
    assert run_graph(chat(), {"messages": ["ask"]}, answers={"reply": "yes"})["messages"] == ["ask", "re: ask"]
    crash_test(chat(), {"messages": ["a"]})


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (chat(carry="messages"), "carry must be a list"),
        (chat(carry=["_secret"]), "public keys"),
        (Graph("g", state=Typed, carry=["note"]).node("a").edge(START, "a"), "no field of Typed. Did you mean 'notes'"),
        (Graph("g", carry=["turns"]).node("a", chat()).edge(START, "a"), "cannot carry 'messages'"),
    ],
)
def test_what_cannot_be_carried_is_refused(graph, problem):
    with pytest.raises(GraphError, match=problem):
        graph.check()


def test_the_version_follows_the_carried_keys_and_not_their_order():
    versions = [program_of(chat(carry)).topology.version for carry in (["a", "b"], ("b", "a"), ["a"], [])]

    assert versions[0] == versions[1] and len(set(versions)) == 3
