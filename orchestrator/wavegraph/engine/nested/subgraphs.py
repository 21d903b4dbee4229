"""A subgraph is a scope of its own inside the parent's wave. No task waits for it."""

from __future__ import annotations

from dataclasses import replace

from wavegraph.engine.core import attempts, waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import rewind
from wavegraph.engine.nested import renaming
from wavegraph.engine.recovery import resume
from wavegraph.model.rows import GRAPH, Failure, Scope, Work, work_key


def begin(step: Step, work: Work) -> None:
    """Start the subgraph, or resume it where an earlier attempt stopped."""
    spec = step.spec(work)
    step.move(work, "nested", wake_in=spec.timeout)
    attempts.announce_start(step, work)
    if work.child is None and (restored := rewind.restore_subgraph(step, work)):
        work.child = restored.id
    if work.child is not None:
        resume.grant_turns(step, step.record.scope(work.child))
        return
    refs = renaming.inputs(step, work)
    if spec.map and spec.map.item_key:
        refs[spec.map.item_key] = step.record.items[f"{work_key(work.scope, work.node)}/in/{work.item}"]
    work.child = waves.open_scope(step, work.identity, refs, parent=work).id


def end(step: Step, child: Scope) -> None:
    """Make what an ended subgraph wrote the output of its node, or fail that node."""
    assert child.parent is not None
    work = step.record.work[child.parent]
    if child.status != "done":
        failure = _failure(step, child)
        failure = replace(failure, message=failure.message + renaming.missing_input(step, work))
        attempts.fail(step, work, failure, is_logged=bool(child.failed))
        return
    refs = step.record.refs(child.state)
    mapping = step.spec(work).map
    written = dict.fromkeys(key for wave in step.record.waves_of(child) for keys in wave.wrote.values() for key in keys)
    if mapping and mapping.result_key:
        inherited = renaming.inputs(step, work).keys() - {*written, mapping.item_key}
        if mapping.result_key in refs and mapping.result_key not in inherited:
            attempts.deliver(step, work, {"": refs[mapping.result_key]})
        else:
            problem = f"the subgraph ended without setting its result_key, {mapping.result_key!r}"
            attempts.fail(step, work, Failure.of("KeyError", problem), retryable=False)
        return
    output, replaced = renaming.outputs(step, work, child, written)
    if mapping:
        attempts.deliver(step, work, {"": step.record.put(step.record.public(output))})
    else:
        attempts.deliver(step, work, output, replaced)


def _failure(step: Step, child: Scope) -> Failure:
    name = step.graph(child).name
    if failed := [*child.failed, *child.limited]:
        inner = step.record.work.get(work_key(child.id, failed[0]))
        traceback = inner.failure.traceback if inner and inner.failure else ""
        return Failure.untyped(f"subgraph {name!r} failed at {failed[0]!r}: {child.errors[failed[0]]}", traceback)
    if GRAPH in child.errors:
        return Failure.untyped(f"subgraph {name!r} failed: {child.errors[GRAPH]}")
    return Failure.untyped(f"subgraph {name!r} stalled: {' '.join(child.stalls)}")
