"""Starting, answering and resuming through `Runner`."""

import asyncio
import contextvars
import json
import threading
import time

import pytest

from tests.support.waiting import wait_for
from wavegraph import (
    START,
    CheckpointConflictError,
    CheckpointError,
    Graph,
    InterruptAlreadyResolved,
    InvalidInput,
    Runner,
    UnknownGraph,
    UnknownInterrupt,
    UnknownRun,
    WavegraphWarning,
    request_human_input,
)
from wavegraph.checkpoints import FileCheckpointer, MemoryCheckpointer


@pytest.fixture
def store():
    return MemoryCheckpointer()


def start(graph, store, state=None):
    return asyncio.run(Runner.arun_graph(graph, state, store, "t"))


def resume(store, *answer, **options):
    return asyncio.run(Runner.arun_graph_from_checkpoint(store, "t", *answer, **options))


def asking(name, **options):
    return Graph(name).ask("ask", "Go on?", key="ok", **options).edge(START, "ask")


def test_async_nodes_run_on_the_callers_loop_and_all_nodes_see_its_context():
    user = contextvars.ContextVar("user")

    async def fetch(state):
        return {"_loop": asyncio.get_running_loop(), "a": user.get()}

    graph = Graph("g").node("a", fetch).node("b", lambda state: {"b": user.get()}).edge(START, "a", "b")

    async def main():
        user.set("me")
        return await Runner.arun_graph(graph, {}), asyncio.get_running_loop()

    result, loop = asyncio.run(main())

    assert (result["_loop"], result["a"], result["b"]) == (loop, "me", "me")


@pytest.mark.parametrize("answer", [None, False, 0, ""])
def test_input_answers_the_open_question_once(store, thread, answer):
    graph = asking(thread)
    assert start(graph, store)["_status"] == resume(store)["_status"] == "paused"

    result = resume(store, answer)
    saved = store.load("t")

    assert (result["_status"], result["_run_id"], result["ok"]) == ("done", "t", answer)
    with pytest.raises(InterruptAlreadyResolved):
        resume(store, True)
    assert store.load("t") == saved


def test_a_repeated_answer_by_id_cannot_answer_the_next_question(store, thread):
    graph = asking(thread).ask("next", "Sure?", key="sure").edge("ask", "next")
    answers = {start(graph, store)["_interrupts"][0]["id"]: True}
    resume(store, answers=answers)

    with pytest.raises(InterruptAlreadyResolved):
        resume(store, answers=answers)
    assert resume(store)["_interrupts"][0]["question"] == "Sure?"


def test_a_request_that_does_not_fit_changes_nothing(store, thread):
    graph = asking(thread, schema=bool).ask("other", "And?", key="and").edge(START, "other")
    with pytest.raises(UnknownRun):
        resume(store)
    question = next(each["id"] for each in start(graph, store)["_interrupts"] if each["node"] == "ask")
    saved = store.load("t")

    for answer, options, problem in [
        ([True], {}, "Say which"),
        ([True], {"answers": {}}, "not both"),
        ([], {"answers": {question: "maybe"}}, "the answer"),
        ([], {"answers": [True]}, "must be a dict"),
        ([], {"graph": "name"}, "must be a Graph"),
        ([], {"private": {"public": 1}}, "private takes"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            resume(store, *answer, **options)
    with pytest.raises(CheckpointError, match="another input"):
        start(graph, store, {"other": 1})
    with pytest.raises(InvalidInput, match="must be a URL"):
        resume(MemoryCheckpointer)
    assert store.load("t") == saved


def test_input_for_a_run_that_asked_nothing_is_refused(store):
    start(Graph("g").node("a").edge(START, "a"), store)

    with pytest.raises(UnknownInterrupt, match="leave input out"):
        resume(store, True)


def test_a_pause_without_a_checkpoint_says_that_it_cannot_be_resumed():
    with pytest.warns(WavegraphWarning, match="cannot be resumed"):
        assert start(asking("g"), None)["_status"] == "paused"
    with pytest.warns(WavegraphWarning, match="cannot be resumed") as caught:
        asking("g").run()
    assert caught[0].filename == __file__


def test_the_graph_is_found_by_name_and_shape_or_not_guessed(store, thread):
    graph = asking(thread)
    start(graph, store)
    others = [asking(thread).node("more"), Graph(thread)]
    assert resume(store)["_status"] == "paused"

    others.append(asking(thread))
    with pytest.raises(UnknownGraph, match="4 graphs"):
        resume(store)
    assert resume(store, graph=graph)["_status"] == "paused"

    del graph, others
    with pytest.raises(UnknownGraph, match="Import the module"):
        resume(store)


def test_private_values_are_given_again_and_never_saved(store, thread):
    graph = asking(thread).node("use", lambda state: {"length": len(state["_key"])}).edge("ask", "use")
    start(graph, store, {"_key": "hunter2"})

    assert resume(store, True, private={"_key": "hunter22"})["length"] == 8
    assert "hunter2" not in store.load("t").text


def test_an_answer_after_the_timeout_is_refused_and_a_resume_gives_the_default(store, thread):
    graph = asking(thread, timeout=3600, default="late")
    start(graph, store)
    later = time.time() + 3601

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        with pytest.raises(InterruptAlreadyResolved):
            resume(store, "mine")
        assert resume(store)["ok"] == "late"


def test_nothing_runs_once_the_deadline_has_passed_during_a_pause(tmp_path, monkeypatch):
    starts = []
    graph = Graph("g").node("a", lambda state: starts.append(1) or request_human_input("?", timeout=9, default=0))
    [question] = graph.edge(START, "a").run({}, checkpoint=tmp_path / "c", deadline=3600)["_interrupts"]
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)

    with pytest.raises(InterruptAlreadyResolved):
        graph.run(checkpoint=tmp_path / "c", answers={question["id"]: 1})
    assert graph.run(checkpoint=tmp_path / "c")["errors"] == {"_graph": "deadline=3600 reached"}
    assert starts == [1]


@pytest.mark.parametrize(("first", "kept"), [(None, "no deadline"), (3600, "its deadline of 3600 s")])
def test_a_resumed_run_keeps_its_deadline_and_says_so(tmp_path, first, kept):
    graph = Graph("g").ask("a", "?", key="a").edge(START, "a")
    graph.run({}, checkpoint=tmp_path / "c", deadline=first)

    with pytest.warns(WavegraphWarning, match=f"goes on with {kept}") as caught:
        result = graph.run(checkpoint=tmp_path / "c", deadline=1e-9)

    assert (result["_status"], caught[0].filename) == ("paused", __file__)


@pytest.mark.filterwarnings("error")
def test_a_deadline_is_checked_on_a_resume_and_means_nothing_to_a_run_that_does_not_go_on(tmp_path):
    graph, other = (Graph(name).node("a").edge(START, "a") for name in ("g", "other"))
    graph.run({}, checkpoint=tmp_path / "c")

    assert graph.run(checkpoint=tmp_path / "c", deadline=5)["_status"] == "done"
    with pytest.raises(CheckpointError, match="not of 'other'"):
        other.run(checkpoint=tmp_path / "c", deadline=5)
    with pytest.raises(InvalidInput, match="deadline must be"):
        graph.run(checkpoint=tmp_path / "c", deadline="soon")


def test_a_driver_whose_run_was_taken_over_stops_with_a_conflict(store):
    calls, release = [], threading.Event()

    def work(state):
        calls.append(1)
        return {"by": len(calls)} if len(calls) > 1 else release.wait(60) and {"by": "stale"}

    graph = Graph("g").node("work", work).edge(START, "work")

    async def main():
        first = asyncio.create_task(Runner.arun_graph(graph, {}, store, "t"))
        await asyncio.to_thread(wait_for, lambda: calls)
        await Runner.arun_graph_from_checkpoint(store, "t", graph=graph)
        release.set()
        await first

    with pytest.raises(CheckpointConflictError):
        asyncio.run(main())
    assert json.loads(store.load("t").text)["state"] == {"by": 2}


def test_a_folders_file_is_a_checkpoint_for_graph_run(tmp_path):
    graph = asking("g")
    [question] = start(graph, FileCheckpointer(tmp_path))["_interrupts"]

    assert graph.run(checkpoint=tmp_path / "t.json", answers={question["id"]: 1})["ok"] == 1


@pytest.mark.parametrize("plugins", [print, None, ["console"]])
def test_plugins_that_are_no_list_of_functions_are_refused(plugins):
    with pytest.raises(InvalidInput, match="plugins must be a list of functions"):
        asyncio.run(Runner.arun_graph(asking("plugged"), plugins=plugins))


@pytest.mark.parametrize("checkpoint", ["postgresql://me:secret@127.0.0.1:1/runs", "file:runs", MemoryCheckpointer()])
def test_graph_run_does_not_take_a_url_for_the_name_of_a_file(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(InvalidInput, match="use Runner") as refusal:
        asking("filed").run({}, checkpoint=checkpoint)

    assert "secret" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []
