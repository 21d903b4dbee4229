"""A coordinator of the previous release, beside a run that calls a child."""

from tests.support.waiting import PATIENCE
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer

inner = Graph("inner").node("double", lambda state: {"n": state["n"] * 2}).edge(START, "double")
outer = Graph("outer").node("call", lambda state, ctx: {"n": ctx.call("inner", state)["n"]}).edge(START, "call")


def test_it_leaves_the_parent_and_its_child_unharmed(cluster, redis_server, release):
    old = cluster.coordinator(release=release, wait=False)
    cluster.worker(__name__, pool="threads")
    run = cluster.client.submit("outer", {"n": 21})
    old.wait_for_line(f"run {run.id!r} is left to a newer")

    starter = Advancer(cluster.client._cluster.database, lambda sends: None)
    starter.hear(run._uid)
    [child] = run.children()
    keys = [f"{cluster.prefix}:run:{each._uid}" for each in (run, cluster.client.get(child.id))]
    stored = [redis_server.client.hgetall(key) for key in keys]
    old.wait_for_line(f"run {child.id!r} is left to a newer")
    assert [redis_server.client.hgetall(key) for key in keys] == stored

    cluster.coordinator(wait=False)

    assert run.result(PATIENCE)["n"] == 42
    assert [each.status for each in run.children()] == ["done"]
