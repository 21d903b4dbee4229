"""Events tell the items of nested maps apart."""

import io
import json

from tests.behaviour.sketches import of_type
from wavegraph import START, ConsoleTrace, Graph, NodeStartEvent, NodeStreamEvent, SuperstepStartEvent
from wavegraph.model.events import EVENT


def write(word, ctx):
    ctx.emit(word)
    if word == "shaky" and ctx.attempt == 1:
        raise ConnectionError("hung up")


def mapped(name, body, over, item_key):
    return Graph(name).map(name, body, over=over, key="out", item_key=item_key).edge(START, name)


words = Graph("words").map("write", write, over="words", key="out", retries=1, backoff=0).edge(START, "write")
chapter = Graph("chapter").node("body", mapped("lines", words, "lines", "words")).edge(START, "body")
book = mapped("chapters", chapter, "chapters", "lines")
TEXT = {"chapters": [[["a"], ["b", "c"]], [["shaky"]]]}


def test_events_carry_the_index_of_every_item_around_them(driver):
    driver.run(book, TEXT)

    paths = {event.data: (event.item_path, event.item) for event in of_type(driver.events, NodeStreamEvent)}
    assert paths == {"a": ([0, 0, 0], 0), "b": ([0, 1, 0], 0), "c": ([0, 1, 1], 1), "shaky": ([1, 0, 0], 0)}
    assert [start.item_path for start in of_type(driver.events, NodeStartEvent) if start.void_from] == [[1, 0, 0]]
    waves = sorted(wave.item_path for wave in of_type(driver.events, SuperstepStartEvent))
    assert waves == [[], [0], [0], [0, 0], [0, 1], [1], [1], [1, 0]]


def test_the_console_names_every_item():
    book.run(TEXT, plugins=[ConsoleTrace(printed := io.StringIO())])

    assert "✗ chapters/body/lines/write[1][0][0]: ConnectionError: hung up" in printed.getvalue()


def test_an_event_stored_without_a_path_has_its_item_for_one():
    stored = {"type": "node_start", "run_id": "r", "seq": 1, "time": 0, "node": "write", "visit": 1, "attempt": 1}

    assert [EVENT.load(json.dumps(stored | {"item": item})).item_path for item in (0, 3, None)] == [[0], [3], []]
