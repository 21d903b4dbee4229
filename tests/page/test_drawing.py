import json
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given, settings, strategies as st

from tests.page.graphs import MARKUP
from wavegraph.model.topology import START, Edge, NodeSpec, Topology
from wavegraph.plan import read_topology
from wavegraph.web.page.drawing import MOST_NODES, to_svg


def groups(svg, kind):
    return [group for group in fromstring(svg).iterfind("{*}g") if kind in group.get("class").split()]


def chain(length):
    return " -> ".join(f"n{number}" for number in range(length))


@settings(max_examples=40)
@given(st.text(min_size=1) | st.sampled_from([MARKUP, "\x00\x1b\ufffe", "]]>", "x" * 5_000]))
def test_any_name_or_label_is_text_and_comes_back_exactly(word):
    name = f"a{word}"
    svg = to_svg(Topology("g", (NodeSpec(name, routes={word: (name,)}),), (Edge(START, name),)))

    assert [json.loads(node.get("data-name")) for node in groups(svg, "node")] == [name]
    assert [json.loads(edge.get("data-label")) for edge in groups(svg, "route")] == [word]
    tags = {element.tag.partition("}")[2] for element in fromstring(svg).iter()}
    assert tags == {"svg", "marker", "path", "g", "text", "circle", "title", "rect"}


def test_nodes_go_from_left_to_right_and_every_arrow_is_drawn():
    svg = to_svg(read_topology("a -> b, c -> d\nd --again--> a\nd --also--> a\nd --stop--> END"))

    a, b, c, d = (float(node.get("transform").removeprefix("translate(").split()[0]) for node in groups(svg, "node"))
    assert a < b == c < d
    assert (len(groups(svg, "plain")), len(groups(svg, "route"))) == (5, 3)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (chain(MOST_NODES + 1), MOST_NODES),
        ("\n".join(f"n{a} -> n{b}" for a, b in combinations(range(40), 2)), 40),
        (chain(200) + "".join(f"\nn0 -> n{number}" for number in range(2, 200)), 200),
    ],
    ids=["many nodes", "many edges", "long edges"],
)
def test_a_huge_graph_is_rows_of_nodes_and_says_so(text, shown):
    svg = to_svg(read_topology(text))

    assert "too large" in fromstring(svg).findtext("{*}desc")
    assert (len({node.get("transform") for node in groups(svg, "node")}), groups(svg, "edge")) == (shown, [])


def test_threads_may_draw_at_once():
    graphs = [read_topology(chain(length)) for length in range(2, 20)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(to_svg, graphs)) == list(map(to_svg, graphs))
