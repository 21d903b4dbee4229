"""Whether a run can go on under a graph that has changed since it started."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from wavegraph.engine import tree
from wavegraph.model.record import Record
from wavegraph.model.rows import Marks, Scope
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import START, Topology


def obstacles(topology: Topology, record: Record, nodes: Iterable[str] = ()) -> list[str]:
    """Why `topology` cannot carry the run on, giving `nodes` another turn. Empty if it can."""
    if topology.name != record.run.graph:
        return [f"it is a run of the graph {record.run.graph!r}, not of {topology.name!r}"]
    if not record.run.scopes:
        return []
    failed = [*record.root.failed, *record.root.handled]
    problems = [
        f"the latest visit of {name!r} did not fail, so it gets no other turn.{did_you_mean(name, failed)}"
        for name in nodes
        if name not in failed
    ]
    return problems + list(_obstacles(topology, record, record.root, set(nodes)))


def _obstacles(graph: Topology, record: Record, scope: Scope, also: set[str]) -> Iterator[str]:
    unwanted = set(scope.handled) - also - set(scope.owed)
    works = [work for work in tree.kept_work(record, scope) if work.node != START and work.node not in unwanted]
    routed = [name for work in works for name in work.targets]
    unfinished = [work.node for work in works if work.phase != "done" or work.failure]
    needed = {*scope.fed, *scope.jumps, *scope.limited, *scope.collided, *routed, *unfinished}
    if gone := sorted(needed - set(graph.specs)):
        yield f"it still needs {listing(gone)}, which the graph {graph.name!r} no longer has"
    for work in works:
        spec = graph.specs.get(work.node)
        if spec is None:
            continue
        if work.items and not spec.map:
            yield f"{work.node!r} has begun as a map, and is one no longer"
        for inner in [work, *(tree.inside(record, work) if work.items else ())]:
            if inner.child is None:
                continue
            if spec.graph and bool(spec.map) == bool(work.items):
                yield from _obstacles(spec.graph, record, record.scope(inner.child), set())
            else:
                yield f"{work.node!r} has begun as a subgraph, and is one no longer"


def warnings(topology: Topology, record: Record, private: Iterable[str]) -> list[str]:
    """What the owner should know before the run goes on with these private keys."""
    found = []
    if missing := [name for name in record.run.private if name not in private]:
        found.append(f"the run had the private {listing(missing)}, which no checkpoint holds. Give it again.")
    if topology.version != record.run.version and record.run.scopes:
        record.marks.load(f"0/{name}" for name in topology.specs)
        marks = {name: record.marks.peek(f"0/{name}") or Marks() for name in topology.specs}
        marks[START] = Marks(succeeded=record.root.prelude != [START])
        found += [
            f"the edge {edge.source!r} -> {edge.target!r} is new and {edge.source!r} has finished, so it has not fired"
            for edge in topology.edges
            if marks[edge.source].succeeded and edge.source not in marks[edge.target].fired
        ]
    return found
