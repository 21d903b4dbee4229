"""Builds a fork: the record that a run would have if it had been cancelled after one wave. A retry then starts it.

The fork copies all the waves so far and their values, so it needs nothing of its source afterwards. It reads only
rows that never change or only grow, so the source may be running.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from wavegraph.engine.core import state
from wavegraph.engine.core.step import Step
from wavegraph.model import upgrades
from wavegraph.model.codec import digest
from wavegraph.model.rows import ROOT, Failure, ForkPoint, NodeState, Scope, Wave, Work
from wavegraph.model.state import Ref, public
from wavegraph.model.topology import START, Topology
from wavegraph.values.record import Record


def descend(source: Record, wave: int, into: Record, patch: Mapping[str, Ref]) -> None:
    """Record the fork's lineage: the source's own up to that wave, and then this fork."""
    inherited = [point for point in source.lineage if point.wave <= wave]
    into.put_stored(source.stored_texts(ref for point in inherited for ref in point.patch.values()))
    into.lineages[""] = [*inherited, ForkPoint(source.run.id, wave, dict(patch))]


def fork(topology: Topology, source: Record, waves: Sequence[Wave], into: Record, now: float) -> None:
    """Fill `into`, which has its run row and lineage, from the source's topology and first `waves`, all merged."""
    step, last = Step(topology, into, now), waves[-1]
    assert last.state
    run = step.run
    run.scopes, run.created, run.status = 1, now, "cancelled"
    _copy_past(source, waves, into)
    standing = [wave for number, wave in enumerate(waves, 1) if source.root.stands(number)]
    root = into.scopes[str(ROOT)] = Scope(
        ROOT,
        identity=run.uid,
        state=replace(last.state, errors="{}"),
        status="cancelled",
        waves=len(waves),
        jumps=list(last.jumps),
        failed=list(last.failed),
        handled=list(last.handled),
        rewound=[span for span in source.root.rewound if span[0] <= len(waves)],
    )
    # A node that `max_visits` left out is triggered again, so the ready rule will decide on it anew.
    errors = into.value(last.state.errors)
    errors |= upgrades.own_errors(errors) if last.own_errors is None else last.own_errors
    root.errors = {node: error for node, error in errors.items() if error}
    for name, node in root_node_states(topology, source, standing).items():
        if node.visits or node.fired:
            into.node_states[f"{ROOT}/{name}"] = node
            root.triggered += [name] if node.unconsumed else []
    refs = {**into.refs(root.state), **into.fork_patch(len(waves))}
    for name in (*root.failed, *root.handled):
        work = _failed_visit(step, root, name, standing, refs, _patched_since(into.lineage, waves, name))
        into.work[work.key] = work
    state.write_whole(step, root, refs)


def _copy_past(source: Record, waves: Sequence[Wave], into: Record) -> None:
    snapshots = [wave.state for wave in waves if wave.state]
    keys = [f"{ROOT}/{index}" for index in range(snapshots[-1].top + 1)]
    refs = {snapshot.errors for snapshot in snapshots}
    for seen in (seen for wave in waves for seen in wave.unrouted.values()):
        refs.update([seen.snapshot.errors, *seen.output.values()])
    for key, patch in zip(keys, source.patches.many(keys), strict=True):
        into.patches[key] = public(patch)
        refs.update(into.patches[key].values())
    into.put_stored(source.stored_texts(refs))
    into.run.features = sorted({*into.run.features, *source.run.features})
    for number, wave in enumerate(waves, 1):
        into.waves[f"{ROOT}/{number}"] = wave


def root_node_states(topology: Topology, source: Record, waves: Sequence[Wave]) -> dict[str, NodeState]:
    """What the source's root scope remembered of each node after these waves.

    The source may have changed version on its way. So the edges are those that it has really fired, and the nodes
    include all that it has run, even those that its present version lacks.
    """
    ran = (name for wave in source.waves_of(source.root) for name in wave.nodes)
    names = list(dict.fromkeys([*topology.specs, *ran, *source.root.triggered]))
    source.node_states.load(f"{ROOT}/{name}" for name in names)
    targets: dict[str, list[str]] = {}
    for name in names:
        for origin in (source.node_states.peek(f"{ROOT}/{name}") or NodeState()).fired:
            targets.setdefault(origin, []).append(name)
    return replay(waves, names, targets)


def replay(waves: Sequence[Wave], names: Collection[str], targets: Mapping[str, list[str]]) -> dict[str, NodeState]:
    """Replay the waves to find each node's visits and fired edges. `targets` are those of each node's edges."""
    fired: dict[str, dict[str, None]] = {name: {} for name in names}
    unconsumed: dict[str, dict[str, None]] = {name: {} for name in names}
    node = {name: NodeState() for name in names}

    def fire(origin: str) -> None:
        for target in targets.get(origin, ()):
            fired[target][origin] = unconsumed[target][origin] = None

    fire(START)
    for wave in waves:
        again, raised = set(wave.again), set(wave.raised)
        for name in wave.nodes:
            node[name].visits += name not in again
            unconsumed[name].clear()
        for name in wave.nodes:
            if name not in raised:
                node[name].succeeded = True
                fire(name)
    return {name: replace(node[name], fired=[*fired[name]], unconsumed=[*unconsumed[name]]) for name in names}


def _patched_since(lineage: Sequence[ForkPoint], waves: Sequence[Wave], name: str) -> set[str]:
    """The keys that forks have replaced since the node last ran."""
    ran = max(number for number, wave in enumerate(waves, 1) if name in wave.nodes)
    return {key for point in lineage if point.wave >= ran for key in point.patch}


def _failed_visit(
    step: Step, root: Scope, name: str, waves: Sequence[Wave], refs: Mapping[str, Ref], patched: Collection[str]
) -> Work:
    """Rebuild a failed visit for another turn. A failed router sees what it saw before, plus the patch."""
    position = max(position for position, wave in enumerate(waves) if name in wave.nodes)
    visit = step.record.node_states[f"{ROOT}/{name}"].visits
    work = Work(ROOT, name, digest(root.identity, name, visit), root.state, visit=visit, phase="failed")
    work.failure = Failure.untyped(root.errors.get(name, ""))
    if seen := waves[position].unrouted.get(name):
        later = {key for wave in waves[position:] for keys in wave.wrote.values() for key in keys if key not in patched}
        kept = {key: ref for key, ref in refs.items() if key not in later}
        state.write_whole(step, root, {**step.record.refs(seen.snapshot), **kept})
        work.snapshot, work.phase = replace(root.state, errors=seen.snapshot.errors), "done"
        work.output = {key: ref for key, ref in seen.output.items() if key not in patched}
        work.replaced = [key for key in waves[position].replaced if key in work.output]
    return work
