import asyncio
import subprocess
import sys

import pytest

from tests.support.processes import clean_environment
from wavegraph import END, START, Graph, InvalidInput, Runner
from wavegraph.checkpoints import MemoryCheckpointer
from wavegraph.testing import crash_test, run_graph, stubbed


def real(*_):
    raise AssertionError("the real node ran")


def article():
    g = Graph("article").node("write", lambda s: real(), retries=1, backoff=3600, on_error="apologise")
    g.ask("approve", "Publish {text}?", key="ok", schema=bool).node("apologise")
    g.edge(START, "write").edge("write", "approve")
    return g.router("approve", lambda s: s["ok"], {True: END, False: "write"})


def test_stubs_and_answers_drive_a_loop():
    stubs = {"write": lambda s, ctx: {"text": f"draft {ctx.visit}"}}

    result = run_graph(article(), stubs=stubs, answers={"approve": iter([False, True])})

    assert (result["text"], result["_status"], result["_path"]) == ("draft 2", "done", ["write", "approve"] * 2)


def test_a_stubbed_run_is_resumed_with_its_stubs():
    payout = Graph("payout").ask("approve", "Pay?", key="ok").node("pay", real)
    payout.edge(START, "approve").edge("approve", "pay")
    harmless, checkpointer = stubbed(payout, {"pay": {"paid": "in a test"}}), MemoryCheckpointer()
    asyncio.run(Runner.arun_graph(harmless, {}, checkpointer, "one"))

    result = asyncio.run(Runner.arun_graph_from_checkpoint(checkpointer, "one", True))

    assert (result["errors"], result["paid"]) == ({}, "in a test")


def test_an_answer_can_depend_on_the_question():
    answers = {"approve": lambda interrupt: interrupt.question == "Publish hi?"}

    assert run_graph(article(), stubs={"write": {"text": "hi"}}, answers=answers)["ok"] is True


def test_a_question_without_a_script_pauses():
    assert run_graph(article(), stubs={"write": {"text": "hi"}})["_status"] == "paused"


@pytest.mark.parametrize("error", [OSError("down"), OSError])
def test_a_stub_can_fail_and_retries_do_not_wait(error):
    result = run_graph(article(), stubs={"write": error})

    assert result["_path"] == ["write", "apologise"]
    assert result["errors"]["write"].startswith("OSError")


def test_nodes_inside_a_subgraph_go_by_their_path():
    g = Graph("outer").node("inner", article()).edge(START, "inner")

    assert run_graph(g, stubs={"inner/write": {"text": "hi"}}, answers={"inner/approve": True})["ok"] is True
    assert run_graph(g, stubs={"inner": {"ok": "whole"}})["ok"] == "whole"


@pytest.mark.parametrize("body", [{"fn": real}, {"fn": article(), "item_key": "n", "result_key": "text"}])
def test_in_a_map_a_function_gets_each_item_and_a_dict_is_the_whole_output(body):
    g = Graph("map").map("each", **body, over="items", key="out").edge(START, "each")

    assert run_graph(g, {"items": [1, 2]}, stubs={"each": lambda item: item * 2})["out"] == [2, 4]
    assert run_graph(g, {"items": [1, 2]}, stubs={"each": {"out": []}})["out"] == []


def test_the_graph_itself_is_left_alone():
    g = Graph("one").node("a", lambda s: {"by": "real"}).edge(START, "a")

    assert stubbed(g, {"a": {"by": "stub"}}).node("b").edge("a", "b").run()["by"] == "stub"
    assert (g.run()["by"], g.run()["_path"]) == ("real", ["a"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"stubs": {"wirte": {}}}, "stubs names 'wirte'.*Did you mean 'write'"),
        ({"answers": {"aprove": True}}, "answers names 'aprove'.*Did you mean 'approve'"),
        ({"stubs": {"write": "text"}}, "must be a dict, an exception or a function"),
        ({"stubs": {"write": {"text": "hi"}}, "answers": {"approve": iter([False])}}, "answers have run out"),
        ({"stubs": {"write": {"text": "hi"}}, "answers": {"approve": "maybe"}}, "the answer for 'approve' does not"),
        ({"stubs": {"write": {"text": "hi"}}, "answers": {"approve": [False, True]}}, "for several, use iter"),
    ],
)
def test_a_wrong_script_is_refused(arguments, problem):
    with pytest.raises(InvalidInput, match=problem):
        run_graph(article(), **arguments)


@pytest.mark.parametrize("tool", [run_graph, crash_test])
@pytest.mark.parametrize(
    "wrong", [{"graph": "article"}, {"input": 3}, {"stubs": ["write"]}, {"answers": True}], ids=str
)
def test_an_argument_of_the_wrong_type_is_refused_by_name(tool, wrong):
    with pytest.raises(InvalidInput, match=f"{next(iter(wrong))}.* must be a"):
        tool(**{"graph": article()} | wrong)


@pytest.mark.parametrize("name", ["reset", "effects"])
def test_a_hook_that_was_called_instead_of_passed_is_refused(name):
    with pytest.raises(InvalidInput, match=f"{name} must be a function"):
        crash_test(article(), **{name: None})


USERS_TESTS = """
import os
from wavegraph import START, Graph

g = Graph("pid").node("look", lambda s: {"pid": os.getpid()}).edge(START, "look")

def test_stubbed(run_graph):
    assert run_graph(g, stubs={"look": {"pid": 0}})["pid"] == 0

def test_crashes(crash_test):
    assert crash_test(g).repeated == ["look"]

def test_on_a_cluster(wavegraph_client):
    assert wavegraph_client.submit(g, {}).result(60)["pid"] != os.getpid()
"""


def test_the_fixtures_work_in_a_users_project(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["wavegraph.testing.fixtures"]')
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=clean_environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTEST_ADDOPTS=""),
        capture_output=True,
        text=True,
    )

    assert "3 passed" in done.stdout, done.stdout + done.stderr
