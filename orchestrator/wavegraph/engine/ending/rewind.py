"""Takes a run that was wholly undone back to before the wave of its earliest undone visit, for a retry.

The root's waves from that one on stay in the record, since history and forks rely on merged waves. The root scope lists
them as `rewound`, and its next wave has the next number.

If that visit lay in a subgraph, the subgraph's node runs again, and its new scope starts as a copy of the old one
before the visit's wave. A map runs again whole.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from wavegraph.engine.core import state
from wavegraph.engine.core.step import Step
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.engine.ending import late_signals
from wavegraph.engine.nested import tree
from wavegraph.engine.recovery import forking
from wavegraph.model import upgrades
from wavegraph.model.codec import digest
from wavegraph.model.rows import ENDED, ROOT, Failure, NodeState, Scope, UndoEntry, UndoLog, Wave, WaveStart, Work
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record


def note_undo(log: UndoLog, entry: UndoEntry) -> None:
    """Move the points that a retry goes back to, since this entry is the earliest so far whose undo has begun."""
    nodes = [place.node for place in entry.places]
    for depth, start in enumerate(entry.starts):
        known = log.starts.get(key := _key(nodes[:depth]))
        if not known or (known.scope, known.wave) != (start.scope, start.wave):
            _drop_starts(log, nodes[:depth])  # The subgraphs inside belong to a later wave.
            log.starts[key] = start
    _drop_starts(log, nodes[: len(entry.starts)])  # If the visit is that of a subgraph, all of it runs again.


def is_due(record: Record) -> bool:
    """Whether a retry would rewind the run."""
    log = record.run.undo
    return bool(record.run.status in ENDED and log and log.status == "undone" and log.first_wave)


def node_states(topology: Topology, record: Record) -> dict[str, NodeState]:
    """What the root would remember of each node, once the run is rewound."""
    return forking.root_node_states(topology, record, _split_waves(record)[0])


def needed(topology: Topology, record: Record) -> set[str]:
    """The root's nodes that the run would go on with, once it is rewound."""
    earlier, later = _split_waves(record)
    return _needed(node_states(topology, record), earlier, later[0])


def kept(record: Record) -> list[Work]:
    """The visits that had failed before the waves that are taken back, and have not run since.

    They keep their keys and their progress.
    """
    earlier, later = _split_waves(record)
    failed = {name for wave in earlier[-1:] for name in (*wave.failed, *wave.handled)}
    untouched = failed.difference(*(wave.nodes for wave in later))
    return [work for work in tree.kept_work(record, record.root) if work.node in untouched]


def undone_from(record: Record, wave: int) -> int | None:
    """If the state after that wave rests on a visit that is undone or about to be: the first such visit's wave."""
    log = record.run.undo
    firsts = [first for first, last in record.root.rewound if first <= wave <= last]
    if log and log.first_wave:
        firsts.append(log.first_wave)
    if log and (log.first_wave or log.status == "undoing") and log.size and (oldest := record.undo_entries.peek("0")):
        firsts.append(oldest.places[0].wave)
    return min((first for first in firsts if first <= wave), default=None)


def rewind(step: Step, log: UndoLog) -> None:
    """Restore the root scope, with a new identity."""
    record, root = step.record, step.record.root
    earlier, later = _split_waves(record)
    nodes, untouched = node_states(step.topology, record), {work.node for work in kept(record)}
    start, log.listed_maps = log.starts.pop(_key([])), []
    for name, work in {work.node: work for work in tree.kept_work(record, root)}.items():
        if name not in untouched:
            tree.forget(record, work)
    late_signals.set_aside(step, start.wave)
    if root.in_wave:
        _abandon_wave(step, root)
    root.identity = digest(root.identity, "rewound", root.waves)
    root.rewound.append((start.wave, root.waves))
    root.prelude, root.retry_pending, root.limited, root.collided = [], [], [], []
    root.pending, root.own_errors, root.growing = 0, {}, {}
    _restore(step, root, start, earlier, later[0], nodes, untouched)


def restore_subgraph(step: Step, work: Work) -> Scope | None:
    """Give a subgraph that is run again after a rewind a scope that stands before its earliest undone visit.

    Returns `None` if it is to start from the beginning, as it also does if a deploy has removed a node that it needs.
    """
    log, record, path = step.run.undo, step.record, [*step.scope_of(work).path, work.node]
    if not log or step.item_of(work) is not None or not (start := log.starts.pop(_key(path), None)):
        return None
    *earlier, first = record.waves.many(f"{start.scope}/{number}" for number in range(1, start.wave + 1))
    graph = step.topology.at(path)
    names = dict.fromkeys([*graph.specs, *(name for wave in earlier for name in wave.nodes)])
    nodes = forking.replay(earlier, names, wiring_of(graph).targets)
    if not graph.specs.keys() >= _needed(nodes, earlier, first):
        _drop_starts(log, path)
        return None
    number, step.run.scopes = step.run.scopes, step.run.scopes + 1
    scope = record.scopes[str(number)] = Scope(number, work.identity, replace(start.state, top=-1), path, work.key)
    scope.waves, scope.added = len(earlier), dict(start.added)
    for position, wave in enumerate(earlier, 1):
        record.waves[f"{number}/{position}"] = wave
    _restore(step, scope, start, earlier, first, nodes)
    return scope


def _key(path: Sequence[str]) -> str:
    """A scope's key in `UndoLog.starts`. It is a prefix of the keys of the subgraphs inside."""
    return "".join(f"{node}/" for node in path)


def _drop_starts(log: UndoLog, path: Sequence[str]) -> None:
    log.starts = {key: start for key, start in log.starts.items() if not key.startswith(_key(path))}


def _split_waves(record: Record) -> tuple[list[Wave], list[Wave]]:
    """The root's waves that will still stand, and those that are taken back."""
    assert record.run.undo and record.run.undo.first_wave
    first, waves = record.run.undo.first_wave, record.waves_of(record.root)
    return [wave for number, wave in enumerate(waves[: first - 1], 1) if record.root.stands(number)], waves[first - 1 :]


def _needed(nodes: Mapping[str, NodeState], earlier: list[Wave], first: Wave) -> set[str]:
    triggered = [name for name, node in nodes.items() if node.unconsumed]
    return {*first.nodes, *triggered, *(name for wave in earlier[-1:] for name in (*wave.jumps, *wave.failed))}


def _abandon_wave(step: Step, root: Scope) -> None:
    """Close the open wave without merging any of its outputs."""
    key = f"{ROOT}/{root.waves}"
    wave = step.record.waves[key]
    step.record.waves[key] = replace(wave, ended=step.at, state=state.snapshot(step, root), raised=list(wave.nodes))
    root.in_wave = False


def _restore(
    step: Step,
    scope: Scope,
    start: WaveStart,
    earlier: list[Wave],
    first: Wave,
    nodes: Mapping[str, NodeState],
    untouched: Collection[str] = (),
) -> None:
    """Put the scope where the `earlier` waves left it, so that the nodes of `first` run next.

    `untouched` are the nodes whose failed visit still has its row.
    """
    record, last = step.record, earlier[-1] if earlier else Wave([], 0)
    record.load_node_states(scope, nodes)
    for name, node in nodes.items():
        if node.visits or node.fired or record.node_states.peek(f"{scope.id}/{name}"):
            record.node_states[f"{scope.id}/{name}"] = node
    # A node that `max_visits` left out is triggered again, so the ready rule will decide on it anew.
    errors = upgrades.own_errors(record.value(start.state.errors))
    scope.errors = {name: error for name, error in errors.items() if error}
    scope.triggered = [name for name, node in nodes.items() if node.unconsumed]
    scope.jumps = list(dict.fromkeys([*last.jumps, *(name for name in first.nodes if name not in first.again)]))
    # A failure that has no error by then has been retried: its router has run again, or it is in `first.again`.
    scope.failed = list(dict.fromkeys([*(name for name in last.failed if name in scope.errors), *first.again]))
    scope.handled = [name for name in last.handled if name in scope.errors and name in step.graph(scope).specs]
    state.write_whole(step, scope, record.refs(start.state))
    for name in (*scope.failed, *scope.handled):
        scope.errors.setdefault(name, "")
        if name not in untouched:
            _restore_failure(step, scope, name, earlier)


def _restore_failure(step: Step, scope: Scope, name: str, earlier: list[Wave]) -> None:
    """Rebuild a visit that had failed before the waves that are taken back, and whose row is gone."""
    visit = step.record.node_state(scope, name).visits
    work = Work(scope.id, name, digest(scope.identity, name, visit), scope.state, visit=visit, phase="failed")
    work.failure = Failure.untyped(scope.errors[name])
    if name in next(wave for wave in reversed(earlier) if name in wave.nodes).unrouted:
        work.phase, work.output = "done", {}  # Its output is in the state, so only its router runs again.
    step.record.work[work.key] = work
