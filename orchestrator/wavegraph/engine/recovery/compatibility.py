"""Whether a run can go on under a graph that has changed since it started."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from wavegraph.engine.ending import rewind
from wavegraph.engine.nested import tree
from wavegraph.exceptions import RunConflict
from wavegraph.model.facts import Retried
from wavegraph.model.rows import ENDED, ROOT, NodeState, Scope, Work
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import START, NodeSpec, Topology
from wavegraph.values.record import Record


class Incompatible(RunConflict):
    """The graph cannot continue the run. The text only lists the obstacles, so the caller says what was refused."""


def retry_fact(
    topology: Topology,
    record: Record,
    private: Iterable[str],
    *,
    nodes: Collection[str] = (),
    fresh: str | None = None,
    turns: bool = True,
) -> Retried:
    """The fact that moves the run to `topology` and retries it with these private keys. Raises `Incompatible`."""
    if problems := obstacles(topology, record, nodes):
        raise Incompatible("; ".join(problems))
    return Retried(version=topology.version, turns=turns, nodes=list(nodes), fresh=fresh, private=list(private))


def obstacles(topology: Topology, record: Record, nodes: Collection[str] = ()) -> list[str]:
    """Why `topology` cannot continue the run and retry `nodes`. Empty if it can."""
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
    problems += _obstacles_to_handlers(topology, record)
    if rewind.is_due(record):  # A retry drops all other work that is left.
        retried = [work for work in rewind.kept(record) if work.node not in record.root.handled or work.node in nodes]
        problems += _missing(topology, rewind.needed(topology, record))
        return problems + list(dict.fromkeys(_obstacles_to_work(topology, record, retried)))
    return problems + list(dict.fromkeys(_obstacles(topology, record, record.root, set(nodes))))


def _obstacles_to_handlers(topology: Topology, record: Record) -> Iterator[str]:
    run = record.run
    if gone := sorted(set(run.undo.nodes if run.undo else ()) - topology.undoable):
        yield f"it may still have to undo {listing(gone)}, for which the graph {topology.name!r} no longer has an undo"
    if run.on_end and run.on_end.is_current and run.status not in ENDED and not topology.on_end:
        yield f"its on_end has begun, and the graph {topology.name!r} no longer has one"


def _missing(graph: Topology, needed: set[str]) -> Iterator[str]:
    if gone := sorted(needed - set(graph.specs)):
        yield f"it still needs {listing(gone)}, which the graph {graph.name!r} no longer has"


def _obstacles(graph: Topology, record: Record, scope: Scope, also: set[str]) -> Iterator[str]:
    not_retried = set(scope.handled) - also - set(scope.retry_pending)
    works = [work for work in tree.kept_work(record, scope) if work.node != START and work.node not in not_retried]
    routed = [name for work in works for name in work.targets]
    unfinished = [work.node for work in works if work.phase != "done" or work.failure]
    yield from _missing(graph, {*scope.triggered, *scope.jumps, *scope.limited, *scope.collided, *routed, *unfinished})
    if START in scope.prelude and graph.schema is None:
        yield f"its input has yet to be checked, and the graph {graph.name!r} no longer has a state model"
    yield from _obstacles_to_work(graph, record, works)


def _obstacles_to_work(graph: Topology, record: Record, works: list[Work]) -> Iterator[str]:
    for work in works:
        spec = graph.specs.get(work.node)
        if spec is None:
            continue
        if change := _change_of_map(spec, record, work):
            yield f"{work.node!r} has begun as a map{change}"
        # At the stage "finish" the waits are its router's, which a subgraph or a map has too.
        if work.waits and work.stage == "run" and work.phase not in ("done", "failed") and (spec.graph or spec.map):
            yield f"{work.node!r} has asked a question or begun a wait, and a subgraph or a map would lose its result"
        for inner in [work, *(tree.inside(record, work) if work.items else ())]:
            if inner.child is None:
                continue
            if spec.graph and bool(spec.map) == bool(work.items):
                yield from _obstacles(spec.graph, record, record.scope(inner.child), set())
            else:
                yield f"{work.node!r} has begun as a subgraph, and is one no longer"


def _change_of_map(spec: NodeSpec, record: Record, work: Work) -> str | None:
    if not work.items:
        return None
    if not spec.map:
        return ", and is one no longer"
    if spec.graph and work.items.size and record.items.peek(f"{work.key}/in/0") is None:
        return " of a function, and now maps a graph"
    over = spec.map.over
    if work.phase == "nested" and not record.is_same_value(work.items.source, record.refs(work.snapshot).get(over)):
        return f" over another list than {over!r}"
    return None


def warnings(topology: Topology, record: Record, private: Iterable[str], *, is_fork: bool = False) -> list[str]:
    """What the owner should know before the run goes on with these private keys.

    A fork may go back to before its source changed version, so an edge may be new even if the versions are equal.
    """
    found = []
    if missing := [name for name in record.run.private if name not in private]:
        found.append(f"the run had the private {listing(missing)}, which no checkpoint holds. Give it again.")
    if (is_fork or topology.version != record.run.version) and record.run.scopes:
        record.node_states.load(f"{ROOT}/{name}" for name in topology.specs)
        node = {name: record.node_states.peek(f"{ROOT}/{name}") or NodeState() for name in topology.specs}
        if rewind.is_due(record):
            node = rewind.node_states(topology, record)
        has_entered = record.root.waves > 0 or not record.run.pending
        node[START] = NodeState(succeeded=has_entered and record.root.prelude != [START])
        found += [
            f"the edge {edge.source!r} -> {edge.target!r} is new and {edge.source!r} has finished, so it has not fired"
            for edge in topology.edges
            if node[edge.source].succeeded and edge.source not in node[edge.target].fired
        ]
    return found
