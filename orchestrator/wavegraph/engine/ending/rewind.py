"""Takes a run that was wholly undone back to before the wave of its earliest undone visit, for a retry.

The waves from that one on stay in the record, since history and forks rely on merged waves. The root scope lists them
as `rewound`, and the next wave has the next number.
"""

from __future__ import annotations

from dataclasses import replace

from wavegraph.engine.core import state
from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.engine.recovery import forking
from wavegraph.model import upgrades
from wavegraph.model.codec import digest
from wavegraph.model.rows import ENDED, ROOT, Failure, NodeState, Scope, UndoLog, Wave, Work
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record


def is_due(record: Record) -> bool:
    """Whether a retry would rewind the run."""
    log = record.run.undo
    return bool(record.run.status in ENDED and log and log.status == "undone" and log.first_wave)


def node_states(topology: Topology, record: Record) -> dict[str, NodeState]:
    """What the root would remember of each node, once the run is rewound."""
    assert record.run.undo
    return forking.replay(topology, record, _split_waves(record, record.run.undo)[0])


def needed(topology: Topology, record: Record) -> set[str]:
    """The nodes that the run would go on with, once it is rewound."""
    assert record.run.undo
    earlier, first, _ = _split_waves(record, record.run.undo)
    triggered = [name for name, node in node_states(topology, record).items() if node.unconsumed]
    return {*first.nodes, *triggered, *(name for wave in earlier[-1:] for name in (*wave.jumps, *wave.failed))}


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
    """Restore the root scope, with a new identity. The nodes of the first wave that is taken back run next."""
    record, root = step.record, step.record.root
    assert log.first_wave and log.before
    earlier, first, later = _split_waves(record, log)
    last = earlier[-1] if earlier else Wave([], 0)
    nodes = node_states(step.topology, record)

    # A visit that had failed before that wave, and has not run since, keeps its key and its progress.
    untouched = {*last.failed, *last.handled}.difference(*(wave.nodes for wave in later))
    kept = {work.node: work for work in tree.kept_work(record, root)}
    for name in kept.keys() - untouched:
        tree.forget(record, kept.pop(name))
    if root.in_wave:
        _abandon_wave(step, root)
    record.load_node_states(root, nodes)
    for name, node in nodes.items():
        if node.visits or node.fired or record.node_states.peek(f"{ROOT}/{name}"):
            record.node_states[f"{ROOT}/{name}"] = node

    errors = upgrades.own_errors(record.value(log.before.errors))
    root.errors = {name: error for name, error in errors.items() if error}
    root.identity = digest(root.identity, "rewound", root.waves)
    root.rewound.append((log.first_wave, root.waves))
    root.triggered = [name for name, node in nodes.items() if node.unconsumed]
    root.jumps = list(dict.fromkeys([*last.jumps, *(name for name in first.nodes if name not in first.again)]))
    root.failed = list(dict.fromkeys([*last.failed, *first.again]))
    root.handled = [name for name in last.handled if name not in first.again]
    root.prelude, root.retry_pending, root.limited, root.collided = [], [], [], []
    root.pending, root.own_errors, root.growing = 0, {}, {}
    state.write_whole(step, root, record.refs(log.before))
    for name in (*root.failed, *root.handled):
        root.errors.setdefault(name, "")
        if name not in kept:
            _restore_failure(step, root, name, earlier)
    log.first_wave, log.before, log.listed_maps = None, None, []


def _split_waves(record: Record, log: UndoLog) -> tuple[list[Wave], Wave, list[Wave]]:
    """The waves that will still stand, the first that is taken back, and all that are."""
    assert log.first_wave
    waves = record.waves_of(record.root)
    earlier = [wave for number, wave in enumerate(waves[: log.first_wave - 1], 1) if record.root.stands(number)]
    return earlier, waves[log.first_wave - 1], waves[log.first_wave - 1 :]


def _abandon_wave(step: Step, root: Scope) -> None:
    """Close the open wave without merging any of its outputs."""
    key = f"{ROOT}/{root.waves}"
    wave = step.record.waves[key]
    step.record.waves[key] = replace(wave, ended=step.at, state=state.snapshot(step, root), raised=list(wave.nodes))
    root.in_wave = False


def _restore_failure(step: Step, root: Scope, name: str, earlier: list[Wave]) -> None:
    """Rebuild a visit that had failed before the rewound waves, and whose row they have replaced."""
    visit = step.record.node_state(root, name).visits
    work = Work(ROOT, name, digest(root.identity, name, visit), root.state, visit=visit, phase="failed")
    work.failure = Failure.untyped(root.errors[name])
    if name in next(wave for wave in reversed(earlier) if name in wave.nodes).unrouted:
        work.phase, work.output = "done", {}  # Its output is in the state, so only its router runs again.
    step.record.work[work.key] = work
