import itertools
import random
from dataclasses import replace

import pytest

from tests.planning.graphs import random_graph
from wavegraph import END, START, Graph, InvalidInput, Limit, WavegraphError, WavegraphWarning
from wavegraph.graph.builder import program_of
from wavegraph.plan import as_json, as_text, make_plan, plan_text, read_topology
from wavegraph.plan.limits import OWN, UNTRUSTED

ARTICLE = "plan -> a, b, c -> edit -> review\nreview --fail--> edit\nreview --pass--> END"
EITHER = "sort --short--> merge\nsort --long--> read\nread --ok--> a, b\nread --half--> a\na, b -> merge"


def topology(g):
    return program_of(g).topology


def never(*_):
    raise AssertionError("a plan ran a node")


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_has_the_waves_of_the_real_run(seed):
    g, rng = random_graph(seed), random.Random(seed)
    labels = {node.name: rng.choices("xy", k=2) for node in topology(g).nodes if node.routes}

    plan, result = make_plan(topology(g), labels), g.run({"labels": labels})

    assert (plan.waves, plan.status, plan.errors, plan.waiting) == tuple(
        result[key] for key in ("_waves", "_status", "errors", "_waiting")
    )


def test_a_limit_that_counts_by_a_key_of_the_state_fails_no_node():
    g = Graph("g").node("a", never, limit=Limit("api", concurrent=1, per="tenant")).node("b", never)

    plan = make_plan(topology(g.edge(START, "a").edge("a", "b")))

    assert (plan.waves, plan.status) == ([["a"], ["b"]], "done")


def test_exploring_finds_just_the_stalls_that_trying_every_label_finds():
    without_exploring, stalls = replace(OWN, explored=0), 0
    for seed in range(120):
        graph = topology(random_graph(seed))
        routers = [node.name for node in graph.nodes if node.routes]
        if len(routers) > 2:
            continue
        every = itertools.product(["xx", "xy", "yx", "yy"], repeat=len(routers))
        plans = [make_plan(graph, dict(zip(routers, each, strict=True)), limits=without_exploring) for each in every]

        plan = make_plan(graph)

        found = [hazard for hazard in plan.warnings if hazard.kind == "stall"]
        assert plan.explored_all
        assert {h.nodes[0] for h in found} == {n for p in plans if p.status == "stalled" for n in p.waiting}, seed
        for hazard in found:
            assert hazard.nodes[0] in make_plan(graph, hazard.routes, limits=without_exploring).waiting, seed
        stalls += len(found)
    assert stalls > 10


def test_the_advice_mends_every_stall():
    for seed in range(120):
        joins = {}
        while stalls := [h for h in make_plan(topology(random_graph(seed, joins))).warnings if h.kind == "stall"]:
            advised = {h.nodes[0]: h.message.split('join="')[1].split('"')[0] for h in stalls if "join=" in h.message}
            assert joins | advised != joins, seed
            joins |= advised


def test_a_stall_names_its_labels_and_the_join_that_fixes_it():
    (stall,) = plan_text(EITHER).warnings

    assert (stall.kind, stall.nodes, stall.routes) == ("stall", ["merge"], {"sort": ["long"], "read": ["half"]})
    assert stall.message.startswith("when 'sort' chooses 'long' and 'read' chooses 'half', 'merge' never ran")
    assert 'join="settled"' in stall.message
    assert plan_text(EITHER + '\n# wavegraph merge: {"join": "settled"}').warnings == []


def test_a_stall_behind_a_million_ways_is_found():
    steps = "".join(
        f'r{i} --a--> a{i} -> r{i + 1}\nr{i} --b--> b{i} -> r{i + 1}\n# wavegraph r{i + 1}: {{"join": "any"}}\n'
        for i in range(20)
    )

    plan = plan_text(steps + "r20 --both--> x, y\nr20 --one--> x\nx, y -> z")

    assert ([hazard.nodes for hazard in plan.warnings], plan.explored_all) == ([["z"]], True)


def test_the_bound_is_stated_when_it_is_met():
    text = "".join(f"START -> r{i} --a--> a{i} -> z\nr{i} --b--> END\n" for i in range(30))
    plan = make_plan(read_topology(text))  # `plan_text` has a time limit, which a busy machine may reach first.

    assert as_json(plan)["explored"] == {"all": False, "bound": 4000}
    assert "the bound is 4,000 visits" in as_text(plan)


def test_routes_are_taken_visit_by_visit_and_then_the_shortest_way():
    plan = plan_text(ARTICLE, {"review": ["fail"]})

    assert plan.waves == [["plan"], ["a", "b", "c"], ["edit"], ["review"], ["edit"], ["review"]]
    assert [(choice.label, choice.given) for choice in plan.choices] == [("fail", True), ("pass", False)]
    assert "shortest way" in as_text(plan)
    assert "shortest way" not in as_text(plan_text(ARTICLE, {"review": ["fail", "pass"]}))


def test_the_shortest_way_counts_the_longest_branch():
    text = "r --wide--> a, b\nr --narrow--> c\nb -> b2 -> b3\nc -> c2"

    assert plan_text(text).waves == [["r"], ["c"], ["c2"]]


def test_routing_into_a_limit_is_shown_but_is_no_warning():
    plan = plan_text(ARTICLE, {"review": ["fail"] * 3})

    assert (plan.status, plan.errors, plan.warnings) == ("failed", {"edit": "max_visits=3 reached"}, [])


def test_a_loop_without_a_way_out_is_a_warning():
    plan = plan_text("START -> a -> b -> a")

    assert [(hazard.kind, hazard.nodes) for hazard in plan.warnings] == [("limit", ["a"])]
    assert "back edge: b -> a" in as_text(plan)


def test_times():
    plan = plan_text(ARTICLE, seconds={"a": 49, "b": 40, "c": 29})

    assert as_json(plan)["time"] == {"waves": 49, "sequence": 118, "slowest": [None, "a", None, None]}
    assert "49 s in waves, against 118 s in sequence" in as_text(plan)


def test_check_warns_of_unreachable_nodes_and_equal_keys():
    g = Graph("keys").node("pick", never).node("lost", never).ask("ask", "Well?", key="out")
    g.map("each", never, over="items", key="out").edge(START, "pick")
    g.router("pick", never, {"one": "ask", "both": ["ask", "each"]})

    assert g.check() == [
        "nothing leads from START to 'lost', so it never runs",
        "when 'pick' chooses 'both', 'ask' and 'each' both wrote 'out' in one wave. "
        "Give each its own key, or give the key a reducer.",
    ]


def test_a_reducer_lets_a_wave_share_a_key():
    g = Graph("keys", reducers={"out": "append"}).ask("a", "A?", key="out").ask("b", "B?", key="out")

    assert g.edge(START, "a", "b").check() == []


def test_a_subgraphs_keys_count_in_the_wave_around_it():
    inner = Graph("inner").ask("a", "A?", key="ok").edge(START, "a")
    g = Graph("outer").node("sub", inner).ask("b", "B?", key="ok").edge(START, "sub", "b")

    assert "'sub' and 'b' both wrote 'ok'" in g.check()[0]


def nested():
    inner = Graph("inner").node("r", never).node("a", never).node("b", never).node("z", never)
    inner.edge(START, "r").edge("a", "z").edge("b", "z").router("r", never, {"none": END, "all": ["a", "b"], "a": "a"})
    g = Graph("outer").node("sub", inner).map("each", never, over="items", key="out")
    return topology(g.edge(START, "sub").edge("sub", "each"))


def test_subgraphs_are_planned_routed_and_timed_by_path():
    plan = make_plan(nested(), {"sub/r": ["all"]}, {"sub/a": 3, "sub/b": 2, "each": 1})

    assert (plan.waves, plan.subgraphs["sub"].waves) == ([["sub"], ["each"]], [["r"], ["a", "b"], ["z"]])
    assert (plan.seconds_in_waves, plan.seconds_in_sequence) == (4, 6)
    assert [(hazard.nodes, hazard.routes) for hazard in plan.warnings] == [(["sub/z"], {"sub/r": ["a"]})]
    assert "each (each of items)" in as_text(plan)


def test_a_subgraph_that_stalls_fails_its_node():
    plan = make_plan(nested(), {"sub/r": ["a"]})

    assert (plan.waves, plan.status, plan.errors) == ([["sub"]], "failed", {"sub": "its subgraph stalled"})


def test_a_long_sketch_is_planned_whole():
    plan = make_plan(read_topology("\n".join(f"n{i} -> n{i + 1}" for i in range(1499))))

    assert (len(plan.waves), plan.warnings) == (1500, [])
    assert "needs max_steps=1500" in as_text(plan)


@pytest.mark.parametrize(
    ("routes", "seconds", "problem"),
    [
        ({"reveiw": ["pass"]}, {}, "Did you mean 'review'"),
        ({"review": ["pas"]}, {}, "has no label 'pas', only 'fail' and 'pass'"),
        ({"edit": ["pass"]}, {}, "'edit' has no router"),
        ({}, {"a": float("nan")}, "the duration of 'a'"),
    ],
)
def test_wrong_routes_and_times_are_refused(routes, seconds, problem):
    with pytest.raises(InvalidInput, match=problem):
        plan_text(ARTICLE, routes, seconds)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("#" * 20_001, "the limit is 20,000"),
        (",".join(f"n{i}" for i in range(201)), "too many nodes"),
        (" -> ".join(",".join(f"{side}{i}" for i in range(40)) for side in "ab"), "too many arrows"),
        ("graph TD\n" + "".join(f"subgraph s{i}\n" for i in range(40)), "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_untrusted_text_is_bounded_in_size(text, problem):
    with pytest.raises(WavegraphError, match=problem):
        plan_text(text)


def test_untrusted_text_is_bounded_in_work():
    endless = read_topology('START -> a -> a\n# wavegraph a: {"max_visits": 1000000000}')

    plan = make_plan(endless, limits=replace(UNTRUSTED, seconds=None))
    assert (len(plan.waves), plan.status, plan.warnings[0].kind) == (2000, "running", "limit")
    with pytest.raises(InvalidInput, match="takes too long"):
        make_plan(endless, limits=replace(UNTRUSTED, seconds=-1))


def test_check_says_when_it_stopped_at_the_bound_and_still_returns_no_fault():
    g = Graph("wide").ask("y", "Well?", key="ok").ask("z", "Well?", key="ok").edge("y", "z")
    for name in map(str, range(30)):
        g.node(name).edge(START, name).router(name, str, {"on": "y", "off": END})

    with pytest.warns(WavegraphWarning, match="routers of 'wide'.*the bound is 4,000 visits"):
        assert g.check() == []
