"""Plans of graphs that rename keys or take several routes, and the price of waves."""

import random

import pytest

from tests.behaviour.sketches import alone, wire
from wavegraph import END, START, Graph, InvalidInput
from wavegraph.graph.builder import plan_of, program_of
from wavegraph.plan import as_json, as_text, plan_text, read_topology
from wavegraph.testing import run_graph


def search(**options):
    g = Graph("search").node("pick").ask("web", "?", key="hits").ask("files", "?", key="hits").node("mail")
    g.router("pick", len, {"web": "web", "files": "files", "mail": "mail", "none": END}, **options)
    return g.edge(START, "pick")


def test_check_tries_labels_together_only_for_a_router_that_is_declared_to_return_several():
    assert search().check() == []
    [hazard] = plan_of(search(several=True)).warnings
    assert hazard.message.startswith("when 'pick' chooses ['web', 'files'], 'web' and 'files' both wrote 'hits'")
    assert plan_of(search(), hazard.routes).status == "failed"


def test_a_join_that_runs_too_early_only_after_several_labels_is_found():
    text = """
        START -> a -> join -> pick
        START -> c -> b -> join
        pick --a--> a
        pick --c--> c
        pick --done--> END
    """
    assert plan_text(text).warnings == []
    assert [each.kind for each in plan_text(text + '# wavegraph pick: {"several": true}').warnings] == ["stale"]


def test_a_route_can_name_several_labels_or_none():
    plan = plan_of(search(), {"pick": ["web + mail"]})
    assert plan.waves == [["pick"], ["web", "mail"]] and "pick --web+mail--> web, mail" in as_text(plan)
    assert plan_of(search(), {"pick": ["[]"]}).waves == [["pick"]]
    assert plan_text("a --c++--> b\na --c--> END", {"a": ["c++"]}).waves == [["a"], ["b"]]
    with pytest.raises(InvalidInput, match="'pick' has no label 'mial'"):
        plan_of(search(), {"pick": ["web+mial"]})


def twice(left, right):
    inner = Graph("inner").ask("ask", "?", key="best").edge(START, "ask")
    g = Graph("g").node("a", inner, inputs=[], outputs={"best": left}).node("b", inner, outputs={"best": right})
    return g.edge(START, "a", "b")


def test_subgraphs_collide_by_their_outer_keys():
    assert twice("left", "right").check() == []
    assert twice("same", "same").check()[0].startswith("'a' and 'b' both wrote 'same'")


@pytest.mark.parametrize("graph", [twice("left", "right"), search(several=True)])
def test_a_drawing_reads_back_the_same(graph):
    assert read_topology(graph.to_mermaid()) == program_of(graph).topology


REPORT = "START -> search, fetch\nsearch -> write\nfetch -> parse -> index -> write"


def test_the_price_of_waves_and_the_branch_to_move():
    plan = plan_text(REPORT, seconds={"search": 30, "fetch": 2, "parse": 10, "index": 15, "write": 5})
    assert as_text(plan).splitlines()[-3:] == [
        "Waves take 1.71 times the critical path's 35 s: search -> write.",
        "To take the run from 60 s to 35 s, move this branch into a subgraph:",
        "  fetch, parse, index",
    ]
    assert as_json(plan)["critical_path"] == {"nodes": ["search", "write"], "seconds": 35}
    assert as_json(plan)["advice"] == {"branches": [["fetch", "parse", "index"]], "seconds": 35}


def test_a_branch_that_gains_nothing_is_not_named():
    plan = plan_text(REPORT + "\nSTART -> log -> flush", seconds={"search": 30, "parse": 10})
    assert plan.advice.branches == [("fetch", "parse", "index")]
    assert plan_text(REPORT, seconds={"search": 1, "fetch": 2, "parse": 10}).advice is None


def test_the_price_counts_the_waves_inside_a_subgraph():
    inner = wire(Graph("inner").node("slow").node("a").node("b"), "START > slow a; a > b")
    text = as_text(plan_of(alone("outer", inner), seconds={"only/slow": 4, "only/a": 1, "only/b": 3}))
    assert "1.75 times the critical path's 4 s" in text
    assert text.endswith("To take 'only' from 7 s to 4 s, move this branch into a subgraph:\n  only/a, only/b")


def sleepers(name, seconds, edges, branches=()):
    """A graph whose nodes sleep, with each of `branches` moved into a subgraph as the manual says."""
    g, heads = Graph(name), {node: branch[0] for branch in branches for node in branch}
    for branch in branches:
        inside = [(START, branch[0]), *(edge for edge in edges if set(edge) <= set(branch))]
        g.node(branch[0], sleepers(branch[0], {node: seconds[node] for node in branch}, inside))
    for node in seconds.keys() - heads.keys():
        g.node(node, lambda _, ctx: ctx.sleep(seconds[ctx.node]) and None)
    for source, target in edges:
        if heads.get(target, target) == target:
            g.edge(heads.get(source, source), target)
    return g


def test_following_the_advice_gives_a_run_the_promised_time():
    followed = 0
    for seed in range(20):
        dice = random.Random(seed)
        seconds = {f"n{index}": dice.choice([1, 2, 5, 9]) * 1_000 for index in range(8)}
        names = [START, *seconds]
        edges = {(dice.choice(names[:at]), names[at]) for at in range(1, 9) for _ in range(dice.choice([1, 1, 1, 2]))}
        plan = plan_of(graph := sleepers("g", seconds, edges), seconds=seconds)
        if plan.advice:
            followed += 1
            moved = sleepers("g", seconds, edges, plan.advice.branches)
            assert plan.critical_path[1] <= plan.advice.seconds < plan.seconds_in_waves
            # The clock skips the sleeps, and the shortest of them is ten times the tolerance.
            assert run_graph(graph)["_ms"] / 1_000 == pytest.approx(plan.seconds_in_waves, abs=100)
            assert run_graph(moved)["_ms"] / 1_000 == pytest.approx(plan.advice.seconds, abs=100)
    assert followed >= 5
