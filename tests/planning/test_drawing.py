import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel

from tests.planning.graphs import random_graph
from wavegraph import END, START, Graph, Limit
from wavegraph.graph.builder import program_of
from wavegraph.plan import read_topology
from wavegraph.values.versions import version_of

AWKWARD = [
    "end",
    "start",
    "End",
    "subgraph",
    "n__1",
    "START__1",
    "a b",
    " a",
    'q"',
    "#35;",
    "%%{init}%%",
    "```",
    "a\nb",
]
AWKWARD += ["direction TB", "on_error", "-->", "|", "<b>", "\x00", "a/b", "\u2028", "style", "😀", "1", "x", "e1@"]
words = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=6)
names = words.filter(lambda name: not name.startswith("_") and name not in (START, END))


def assert_reads_back(g):
    graph, drawing = program_of(g).topology, g.to_mermaid()

    for text in (drawing, f"```mermaid\n{drawing}```"):
        assert (read_topology(text), version_of(read_topology(text))) == (graph, version_of(graph))
    assert all(line.isprintable() for line in drawing.split("\n"))


def named(title, nodes, labels):
    a, b, c = nodes
    inner = Graph(title).node(a).node(b).edge(START, a).router(a, len, {labels[0]: b, labels[1]: END})
    g = Graph(title).node(a, inner, on_error=c).node(b, join="any").node(c, inner).edge(START, a).edge(a, b)
    return g.edge(c, b, back=True).router(b, len, {labels[1]: [c, a], labels[0]: END})


@settings(max_examples=80)
@given(
    words,
    st.lists(names, min_size=3, max_size=3, unique=True),
    st.lists(words | st.just(""), min_size=2, max_size=2, unique=True),
)
def test_any_names_read_back(title, nodes, labels):
    assert_reads_back(named(title, nodes, labels))


def test_any_shape_reads_back():
    for seed in range(60):
        assert_reads_back(random_graph(seed))


class Order(BaseModel):
    """100% `typed` <state>."""

    items: list[int] = []


def test_every_option_reads_back():
    each = Graph("each", max_steps=7).ask("ask", "Well?", key="ok").edge(START, "ask", back=False)
    g = Graph("all", max_steps=9, join="settled", state=Order, reducers={"items": "append"}).node("unreached")
    g.node(
        "a", max_visits=40, retries=2, backoff=0, timeout=1.5, queue="gpu", limit=Limit("api", concurrent=2, rate="5/s")
    )
    g.map("m", each, over="items", key="out", item_key="n", result_key="ok", tolerate=1, errors_key="bad")
    g.map("f", lambda item: item, over="items", key="more", concurrency=3)

    assert_reads_back(g.edge(START, "a").edge("a", "m", "f").router("f", len, {True: END, None: "a", 3: []}))


def test_the_drawing():
    g = Graph("loop").node("check").node("fix it", retries=1).edge(START, "check").edge("fix it", "check")
    g.router("check", len, {"ok": END, "bad": "fix it"})

    assert [line.strip() for line in g.to_mermaid().splitlines()] == [
        "flowchart TD",
        '%% wavegraph: {"format": 1, "name": "loop", "max_steps": 50}',
        "START([START])",
        'check{"check"}',
        'n__1["fix it"]',
        '%% wavegraph n__1: {"name": "fix it", "retries": 1}',
        "END([END])",
        "START --> check",
        'check -->|"ok"| END',
        'check -->|"bad"| n__1',
        "n__1 -.-> check",
    ]


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_notebook_shows_the_picture_of_a_graph_that_can_run(is_finished):
    g = Graph("one").node("a").edge(START, "a" if is_finished else "not yet")

    assert g._repr_mimebundle_(include=None).get("text/vnd.mermaid") == (g.to_mermaid() if is_finished else None)
