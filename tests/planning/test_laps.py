"""The warning for a join that runs on the previous lap's input."""

import itertools

import pytest

from wavegraph import END, START, Graph
from wavegraph.plan import plan_text

UNEVEN = "ask -> long, short\nlong -> longer\nlonger, short -> meet\nmeet --again--> ask\nmeet --ok--> END"


def loop(lengths, again, router, join):
    """Two branches from `head` to `meet`. The router goes to `again` once. Returns the graph and its meetings."""
    met = []
    g = Graph("loop").node("head").node("meet", lambda s: met.append((s["a"], s["b"])), join=join).node("tail")
    for branch, length in zip("ab", lengths, strict=True):
        names = [f"{branch}{index}" for index in range(length)]
        for source, name in zip(["head", *names], names, strict=False):
            g.node(name, (lambda s, ctx: {ctx.node[0]: ctx.visit}) if name == names[-1] else None).edge(source, name)
        g.edge(names[-1], "meet")
    g.router(router, lambda s, ctx: ctx.visit == 1, {True: again, False: END})
    return g.edge(START, "head").edge("meet", "tail"), met


@pytest.mark.parametrize("again", ["head", "a0", ["a0", "b0"], "meet"], ids=str)
@pytest.mark.parametrize("router", ["meet", "tail"])
def test_just_the_loops_whose_real_run_joins_too_early_draw_the_warning(again, router):
    for lengths in itertools.product([1, 2, 4], repeat=2):
        g, met = loop(lengths, again, router, "all")
        settled, met_when_settled = loop(lengths, again, router, "settled")
        g.run()
        settled.run()

        assert len(g.check()) == (met != met_when_settled), lengths
        assert (met != met_when_settled) == (lengths[0] != lengths[1] and again in ("head", ["a0", "b0"]))
        assert settled.check() == []


def test_the_warning_names_the_labels_the_inputs_and_the_join_to_use():
    (hazard,) = plan_text(UNEVEN).warnings

    assert (hazard.kind, hazard.nodes, hazard.routes["meet"][0]) == ("stale", ["meet"], "again")
    assert "'meet' runs right after 'short', on the previous lap's output of 'longer'" in hazard.message
    assert 'join="settled"' in hazard.message


@pytest.mark.parametrize(
    "text",
    [
        UNEVEN.replace("meet --again--> ask", "meet -> tail\nlonger --again--> ask\nlonger --ok--> END"),
        UNEVEN.replace("long -> longer", "long --go--> longer"),
        UNEVEN.replace("long -> longer", "long -> longer\nlong --more--> long\nlong --no--> END"),
        UNEVEN + '\n# wavegraph: {"name": "g"}\n# wavegraph meet: {"max_visits": 2}',
    ],
    ids=["join after the loop", "route in the branch", "loop in the branch", "second run cut off"],
)
def test_other_shapes_of_uneven_loop_draw_it_too(text):
    assert [hazard.nodes for hazard in plan_text(text).warnings if hazard.kind == "stale"] == [["meet"]]


@pytest.mark.parametrize(
    "text",
    [
        "START -> config, poll\nconfig, poll -> act\nact --again--> poll\nact --ok--> END",
        "ask -> a, b -> meet\nmeet --a--> a\nmeet --b--> b\nmeet --both--> a, b\nmeet --ok--> END",
        "START -> a, b\na, b -> show\na --again--> a\na --ok--> END\nb --again--> wait --go--> b\nb --ok--> END",
        UNEVEN.replace("meet --again--> ask", "meet --short--> short\nmeet --long--> long"),
        UNEVEN + '\n# wavegraph meet: {"join": "any"}',
    ],
    ids=["gate", "even redo", "independent loops", "one input at a time", "any"],
)
def test_a_join_that_is_meant_to_keep_an_input_draws_no_warning(text):
    plan = plan_text(text)

    assert (plan.warnings, plan.explored_all) == ([], True)


def test_a_loop_inside_a_subgraph_is_named_by_its_path():
    inner, _ = loop((1, 2), "head", "meet", "all")

    (warning,) = Graph("outer").node("inner", inner).edge(START, "inner").check()

    assert warning.startswith("in 'inner': when 'inner/meet' chooses 'true'")
