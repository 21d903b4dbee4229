"""What the retry of a wholly undone run takes back, and what it leaves. The engine runs with no driver."""

from tests.behaviour.bench import Bench
from tests.behaviour.sketches import wire
from wavegraph import START, Graph
from wavegraph.engine.recovery import compatibility
from wavegraph.graph.builder import program_of
from wavegraph.model import facts
from wavegraph.model.rows import Failure


def code(_):
    pass


def play(bench, *nodes):
    """Run these nodes in turn. One that starts with "!" fails."""
    for node in nodes:
        bench.start(task := bench.task(node.lstrip("!")))
        bench.fail(task) if node.startswith("!") else bench.succeed(task)


def retry(bench, **options):
    bench.tell(facts.Retried(version=bench.topology.version, **options))


def sent(bench):
    return [task.node for task in bench.tasks.values()]


def test_a_router_that_an_earlier_retry_mended_does_not_run_again():
    graph = Graph("g").node("check", code).node("charge", code, undo=code).node("decline", code).edge(START, "check")
    bench = Bench(graph.router("check", code, {"yes": "charge", "no": "decline"}))
    bench.tell(bench.report(bench.task("check"), facts.Succeeded, output={}, router_failure=Failure("down")))
    retry(bench)
    bench.succeed(bench.task("check"), label="yes")
    play(bench, "!charge", "charge:undo")

    retry(bench)

    assert sent(bench) == ["charge"]


def beside_a_subgraph(inner):
    graph = Graph("g").node("sub", Graph("sub").node(inner, code).edge(START, inner)).node("check", code)
    return wire(graph.node("charge", code, undo=code), "START > sub check; check > charge")


def test_a_version_must_fit_the_failed_visits_that_the_retry_leaves_in_place():
    bench = Bench(beside_a_subgraph("old"))
    play(bench, "!old", "check", "charge", "charge:undo")

    assert compatibility.obstacles(bench.topology, bench.record) == []
    assert compatibility.obstacles(program_of(beside_a_subgraph("new")).topology, bench.record) == [
        "it still needs 'old', which the graph 'sub' no longer has"
    ]
