from uuid import uuid4

from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph


def at_rest(client, graph, state=None, **options):
    run = client.submit(graph, state, **options)
    wait_for(lambda: run.status() != "running", f"the end of {graph}", PATIENCE)
    return run


def finding(run, kind):
    """The first of that kind, once there is one."""
    return wait_for(lambda: [each for each in run.explain().findings if each.kind == kind], f"a {kind} finding")[0]


def kinds(run):
    return [each.kind for each in run.explain().findings]


def unserved(width=1):
    """A graph that no worker has."""
    graph = Graph(f"unserved-{uuid4().hex[:8]}")
    for number in range(width):
        graph.node(f"n{number}", lambda state: None).edge(START, f"n{number}")
    return graph


def record_key(cluster, run, *parts):
    """For the tests that damage a record."""
    return ":".join([cluster.prefix, "run", run._uid, *parts])
