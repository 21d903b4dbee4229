"""LangGraph's drawings.

The files in `drawings` are what `get_graph(xray=True).draw_mermaid()` printed for small graphs with langgraph 1.3.6 and
langchain-core 1.9.6. `older_release.mmd` is from 0.2.60 and 0.3.29.
"""

from pathlib import Path

import pytest

from wavegraph import GraphError
from wavegraph.plan import make_plan, read_topology, to_mermaid

DRAWINGS = Path(__file__).with_name("drawings")


def read(name, more=""):
    notes = []
    return read_topology((DRAWINGS / f"{name}.mmd").read_text(encoding="utf-8") + more, note=notes.append), notes


@pytest.mark.parametrize("name", sorted(path.stem for path in DRAWINGS.iterdir()))
def test_a_drawing_is_planned_without_a_warning_and_drawn_again(name):
    graph, _ = read(name)

    plan = make_plan(graph)

    assert (plan.status, plan.warnings) == ("done", [])
    assert read_topology(to_mermaid(graph)) == graph


@pytest.mark.parametrize("name", ["nested", "nested_without_styles"])
def test_arrows_at_a_subgraphs_first_and_last_node_belong_to_the_subgraph(name):
    graph, notes = read(name)

    plan = make_plan(graph, {"write": ["again", "more facts"], "research/model": ["run tools", "END"]})

    assert plan.waves == [["research"], ["write"], ["write"], ["research"], ["write"]]
    assert plan.subgraphs["research"].waves == [["model"], ["run tools"], ["model"]]
    assert plan.subgraphs["write"].waves == [["outline"], ["polish up"]]
    assert plan.subgraphs["write"].subgraphs["polish up"].waves == [["trim"], ["proofread"]]
    assert notes == []


def test_conditional_edges_are_routes_even_from_the_start():
    graph, notes = read("support")

    assert {node.name: node.routes for node in graph.nodes if node.routes} == {
        "start": {'over $9.99 | "paid"': ("refund",), "explain": ("explain",)},
        "reply": {"the customer has not yet said that all of it is clear": ("explain",), "True": ("log",)},
    }
    assert make_plan(graph, {"start": ["explain"]}).waves == [["start"], ["explain"], ["reply"], ["log"]]
    assert "the node 'start' was added" in notes[0]


def test_joins_and_deferred_nodes_are_settled_unless_a_comment_says_otherwise():
    graph, notes = read("support")
    strict, other_notes = read("support", '%% wavegraph reply: {"join": "all"}')

    assert [node.name for node in graph.nodes if node.join == "settled"] == ["reply", "log"]
    assert "join=\"settled\" is assumed for 'reply'." in notes[1]
    assert ([hazard.kind for hazard in make_plan(strict).warnings], other_notes) == (["stall"], notes[:1])


@pytest.mark.parametrize("name", ["names", "names_without_styles"])
def test_any_name_is_read(name):
    graph, notes = read(name)

    assert [node for (node,) in make_plan(graph).waves] == [
        *("look up", "résumé", "检索", "поиск", "f(x)", "x[0]", 'say "hi', "end", "start", "START_", "own", "class"),
        *("a--b", "50%%", "🙂ok"),
    ]
    assert "'_own' cannot be a node's name here, so it is planned as 'own'." in notes
    assert any("does not spell names exactly" in note for note in notes) == (name == "names_without_styles")


def test_an_older_release_has_its_subgraphs_planned_as_plain_nodes():
    graph, _ = read("older_release")

    waves = make_plan(graph).waves

    assert waves == [["take notes"], ["research___start__"], ["research_model"], ["research___end__"]]


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ("a --- b", "line 3: 'a --- b' is no node or arrow as LangGraph draws them"),
        ("a(a<hr/><small><em>k = 1", "line 3: the metadata of this node is never closed"),
        ("__(检索)\n__(生成)", "line 4: '检索' and '生成' have one id"),
        ("__end__ --> a", "line 3: nothing leaves END"),
        (r"a\2fb --> a\3ab", "line 3: 'a/b' is both a node's name and a node inside a subgraph"),
        (r"a --> __end__\3ab", "line 3: __start__ and __end__ cannot hold other nodes"),
        ("a --> b" + r"\3ab" * 40, "line 3: subgraphs are nested too deeply"),
    ],
)
def test_what_has_no_meaning_is_refused_by_line(rest, problem):
    with pytest.raises(GraphError, match=problem):
        read_topology(f"graph TD;\n__start__ --> a;\n{rest}")


def test_the_repr_that_a_notebook_shows_is_refused_with_what_to_do():
    with pytest.raises(GraphError, match=r"line 1: this is the repr of a drawing. Use what print\("):
        read_topology(repr((DRAWINGS / "nested.mmd").read_text(encoding="utf-8")))


def test_a_drawing_copied_from_a_web_page_may_have_no_break_spaces():
    graph = read_topology("graph TD;\n__start__ --> a;\na -. &nbsp;go&nbsp; .-> b;".replace(" ", "\xa0"))

    assert graph.specs["a"].routes == {"go": ("b",)}
