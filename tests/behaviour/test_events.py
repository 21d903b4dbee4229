"""What a run tells its readers, its plugins and the console."""

import io
import re
import sys
import threading

import pytest

from tests.behaviour.sketches import CASES, Sketch, alone, of_type, wire
from tests.support.waiting import PATIENCE
from wavegraph import (
    END,
    START,
    ConsoleTrace,
    Graph,
    NodeEndEvent,
    NodeStartEvent,
    NodeStreamEvent,
    request_human_input,
)


def write(state, ctx):
    ctx.emit({"token": "Hi"})
    return {"text": "Hi", "_mine": 1}


story = wire(Graph("story").node("write", write).node("review", alone("inner", None)), "START > write > review")
story.router("review", lambda _: "pass", {"pass": END})


def test_a_run_tells_its_story_in_order(driver):
    result = driver.run(story)

    events = driver.events
    assert ["/".join([*event.scope, event.type]) for event in events] == [
        "graph_start",
        *["superstep_start", "node_start", "node_stream", "node_end", "superstep_end"],
        *["superstep_start", "node_start"],
        *["review/superstep_start", "review/node_start", "review/node_end", "review/superstep_end"],
        *["node_end", "route", "superstep_end"],
        "graph_end",
    ]
    assert [(event.run_id, event.seq) for event in events] == [(result["_run_id"], seq) for seq in range(1, 17)]
    assert (events[3].data, events[3].node, events[3].visit, events[3].attempt) == ({"token": "Hi"}, "write", 1, 1)
    assert events[4].output == events[-1].state == {"text": "Hi"}
    assert (events[-3].label, events[-3].targets) == ("pass", [])
    assert all(type(event).model_validate_json(event.model_dump_json()) == event for event in events)


def stammer(state, ctx):
    ctx.emit("The")
    if ctx.attempt == 1:
        raise ConnectionError
    ctx.emit("tide")
    ctx.emit(request_human_input("And?"))


stammering = alone("stammering", stammer, retries=1, backoff=0)
stammering_item = Graph("stammering_item").edge(START, "m")
stammering_item.map("m", lambda _, ctx: stammer(None, ctx), over="items", key="out", retries=1, backoff=0)


@pytest.mark.parametrize("graph", [stammering, stammering_item], ids=["node", "item"])
def test_a_new_start_says_what_to_drop_of_the_stream_and_seq_goes_on_across_a_pause(driver, graph):
    driver.answer(driver.run(graph, {"items": [0]})["_interrupts"][0]["id"], "turns")

    kept = []
    for event in driver.events:
        if isinstance(event, NodeStreamEvent):
            kept.append(event)
        elif isinstance(event, NodeStartEvent) and event.void_from:
            kept = [each for each in kept if each.seq < event.void_from]

    assert [event.data for event in kept] == ["The", "tide", "turns"]
    assert len(of_type(driver.events, NodeStreamEvent)) == 6
    assert [event.seq for event in driver.events] == list(range(1, len(driver.events) + 1))


def test_a_plugin_hears_of_a_node_while_it_runs():
    heard = threading.Event()
    graph = alone("g", lambda _, ctx: ctx.emit(1) or {"live": heard.wait(PATIENCE)})

    assert graph.run(plugins=[lambda event: isinstance(event, NodeStreamEvent) and heard.set()])["live"]


def test_a_plugin_that_raises_is_logged_and_harms_nothing(caplog):
    def vandal(event):
        for value in vars(event).values():
            if isinstance(value, list | dict):
                value.clear()
        raise RuntimeError("broken plugin")

    graph = wire(Graph("g").node("a", story).node("b", lambda _: 1 / 0).node("c"), "START > a b")
    graph.router("a", lambda _: 1, {1: "c"})
    after, undisturbed = [], graph.run(run_id="r")

    result = graph.run(run_id="r", plugins=[vandal, after.append])

    assert result | {"_ms": 0} == undisturbed | {"_ms": 0}
    assert caplog.text.count("RuntimeError: broken plugin") == len(after) > 0
    assert of_type(after, NodeEndEvent)


def test_an_async_plugin_is_not_ignored_in_silence(caplog):
    async def plugin(event):
        pass

    assert story.run(plugins=[plugin])["_status"] == "done"
    assert "a plugin cannot be async" in caplog.text


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """What is left to see, given the two controls that the trace uses."""
        rows = [""]
        for piece in re.split(r"(\n|\x1b\[1A\x1b\[2K)", re.sub(r"\x1b\[[\d;]*m", "", self.getvalue())):
            if piece == "\n":
                rows.append("")
            elif piece.startswith("\x1b"):
                rows[-2:] = [""]
            else:
                rows[-1] += piece
        return steady("\n".join(rows))


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    return Terminal()


def steady(text):
    return re.sub(r"[\d,]+ ms", "N ms", text).splitlines()


def trace_of(graph, state=None):
    file = io.StringIO()
    graph.run(state, run_id="r", plugins=[ConsoleTrace(file)])
    return steady(file.getvalue())


def test_the_trace_shows_starts_ends_routes_and_the_path_in_a_frame():
    assert trace_of(story) == [
        "╔═ story · run r",
        "║  ▶ write",
        "║  ■ write N ms",
        "║  ▶ review",
        "║    ▶ review/only",
        "║    ■ review/only N ms",
        "║  ■ review N ms",
        "║  ⤷ review --pass--> END",
        "║  path: write → review",
        "╚═ done in N ms",
    ]


def test_the_trace_is_on_by_default_only_on_a_terminal(terminal, monkeypatch, capsys):
    story.run()
    assert capsys.readouterr() == ("", "")

    monkeypatch.setattr(sys, "stderr", terminal)
    story.run(trace=False)
    assert terminal.getvalue() == ""
    story.run(run_id="r")
    assert terminal.screen() == trace_of(story)


def test_the_trace_explains_a_stall():
    assert "║  'publish' never ran: it waits for 'legal_ok'" in trace_of(Sketch.of(CASES["gate"]).graph())[-3]


def test_the_trace_shows_the_traceback_and_lets_no_text_steer_the_terminal():
    def hostile(state):
        raise ValueError("\x1b[2J[bold]\r\n╚═ done")

    lines = trace_of(alone("g", hostile))

    assert r"║  ✗ only: ValueError: \x1b[2J[bold]\r\n╚═ done" in lines
    assert any("in hostile" in line for line in lines)
    assert all(line.isprintable() and line.startswith("║") for line in lines[1:-1])


def counting(body, **options):
    return Graph("g").map("m", body, over="items", key="out", concurrency=1, **options).edge(START, "m")


@pytest.mark.parametrize("graph", [counting(abs), counting(alone("inner", None), item_key="n")], ids=["fn", "graph"])
def test_without_a_terminal_a_map_takes_a_few_lines(graph):
    assert trace_of(graph, {"items": list(range(40))})[1:-2] == [
        "║  ▶ m",
        "║    m █████░░░░░░░░░░░░░░░ 10/40",
        "║    m ██████████░░░░░░░░░░ 20/40",
        "║    m ███████████████░░░░░ 30/40",
        "║    m ████████████████████ 40/40",
        "║  ■ m N ms",
    ]


def test_a_note_outlasts_the_bar_that_was_moving(terminal):
    trace = ConsoleTrace(terminal)

    def remark(event):
        if event.type == "map_progress" and event.done == 1:
            trace.note("one is done")

    counting(abs).run({"items": [1, 2, 3]}, plugins=[trace, remark])

    assert terminal.screen()[1:4] == ["║  ▶ m", "╟─ one is done", "║    m ████████████████████ 3/3"]


def test_on_a_terminal_a_map_has_one_bar_that_moves_below_the_lines(terminal):
    screens = []
    graph = counting(lambda item: 1 / item, tolerate=9)

    graph.run(
        {"items": [0] * 7 + [1] * 3}, plugins=[ConsoleTrace(terminal), lambda _: screens.append(terminal.screen())]
    )

    assert "║    m ████████████████░░░░ 1/10, 7 failed" in [screen[-1] for screen in screens]
    assert screens[-1][1:-2] == [
        "║  ▶ m",
        *[f"║  ✗ m[{index}]: ZeroDivisionError: division by zero" for index in range(5)],
        "║    m ████████████████████ 3/10, 7 failed",
        "║  ■ m N ms",
        "║  ✗ and 2 more errors of items",
    ]
