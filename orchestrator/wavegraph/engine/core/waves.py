"""A scope moves wave by wave: pick the ready nodes, wait for them all, merge what they set, fire their edges."""

from __future__ import annotations

from collections.abc import Mapping

from wavegraph.engine.core import merge, outcome, ready, spans, state
from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import bound, tree
from wavegraph.model.codec import digest
from wavegraph.model.events import RouteEvent, SuperstepEndEvent, SuperstepStartEvent
from wavegraph.model.rows import GRAPH, Scope, Snapshot, Unrouted, Wave, Work, work_key
from wavegraph.model.state import Ref, public
from wavegraph.model.topology import NO_LABEL, START


def open_scope(step: Step, identity: str, refs: Mapping[str, Ref], parent: Work | None = None) -> Scope:
    """Start the run's graph, or the subgraph that `parent` is, on that state."""
    enter(step, scope := new_scope(step, identity, refs, parent))
    return scope


def new_scope(step: Step, identity: str, refs: Mapping[str, Ref], parent: Work | None = None) -> Scope:
    number = step.run.scopes
    step.run.scopes += 1
    scope = step.record.scopes[str(number)] = Scope(number, identity, Snapshot(number, 0, -1, step.now))
    if parent:
        outer = step.scope_of(parent)
        scope.parent, scope.path = parent.key, [*outer.path, parent.node]
        scope.item, scope.outer_items = step.item_of(parent), step.item_path_of(parent)[:-1]
    state.write_whole(step, scope, refs)
    return scope


def enter(step: Step, scope: Scope) -> None:
    """Start a new scope's graph."""
    if step.graph(scope).schema:  # Only a worker can run the model's validators and default factories.
        _open_prelude(step, scope, [Work(scope.id, START, scope.identity, scope.state, stage="admit")])
    else:
        ready.fire(step, scope, [START])
        step.agenda.append(scope)


def work_ended(step: Step, work: Work) -> None:
    """Count a node of the open wave or prelude as ended. After the last one, the scope advances."""
    scope = step.scope_of(work)
    scope.pending -= 1
    if not scope.pending:
        step.agenda.append(scope)


def advance(step: Step, scope: Scope) -> None:
    """Close the open wave or prelude, all of whose work has ended. Then open the next wave, or end the scope."""
    if scope.prelude:
        _close_prelude(step, scope)
    elif scope.in_wave:
        _close_wave(step, scope)
    if GRAPH in scope.errors:
        outcome.end(step, scope)
        return
    if bound.holds_wave(step, scope):
        return
    if scope.retry_pending and (routers := _begin_retries(step, scope)):
        _open_prelude(step, scope, routers)
        return
    names = ready.next_wave(step, scope)
    max_steps = step.graph(scope).max_steps
    if names and scope.steps >= max_steps:
        scope.errors[GRAPH] = f"max_steps={max_steps} reached"
    if names and GRAPH not in scope.errors:
        _open_wave(step, scope, names)
    else:
        outcome.end(step, scope)


def next_turn(step: Step, work: Work) -> None:
    """Begin the same visit again. It keeps its idempotency key and journal, and gets all its attempts anew."""
    work.turn, work.attempt, work.losses = work.turn + 1, 1, 0
    work.failure, work.label, work.routes, work.targets = None, None, None, []
    if work.stage == "run":
        work.output, work.replaced = None, []
    step.begin(work)


def _open_wave(step: Step, scope: Scope, names: list[str]) -> None:
    record = step.record
    scope.waves, scope.steps, scope.in_wave, scope.pending = scope.waves + 1, scope.steps + 1, True, len(names)
    snapshot = state.snapshot(step, scope)
    retry_pending, had_failed = set(scope.retry_pending), {*scope.failed, *scope.handled}
    wave = record.waves[f"{scope.id}/{scope.waves}"] = Wave(names, step.at)
    step.emit(SuperstepStartEvent, scope, wave=scope.waves, nodes=names)
    for name in names:
        node = record.node_state(scope, name)
        node.unconsumed = []
        if name in retry_pending:
            wave.again.append(name)
            work = record.work[work_key(scope.id, name)]
            work.snapshot, work.stage = snapshot, "run"
            next_turn(step, work)
            continue
        if name in had_failed:
            tree.forget(record, record.work[work_key(scope.id, name)])
        node.visits += 1
        step.begin(Work(scope.id, name, digest(scope.identity, name, node.visits), snapshot, visit=node.visits))
    running = set(names)
    for members in (scope.triggered, scope.jumps, scope.retry_pending, scope.failed, scope.handled):
        members[:] = [name for name in members if name not in running]


def _close_wave(step: Step, scope: Scope) -> None:
    works = tree.current_work(step.record, scope)
    if not merge.merge(step, scope, works):
        return
    ready.fire(step, scope, [work.node for work in works if work.output is not None])
    key = f"{scope.id}/{scope.waves}"
    wave = step.record.waves[key]
    for work in works:
        _route(step, scope, work)
        _record_outcome(wave, work)
    wave.ended, wave.state = step.at, state.snapshot(step, scope)
    wave.jumps, wave.failed, wave.handled = scope.jumps[:], scope.failed[:], scope.handled[:]
    wave.own_errors = dict(scope.own_errors) if scope.errors else None
    step.record.waves[key] = wave
    scope.in_wave = False
    step.emit(SuperstepEndEvent, scope, wave.started, wave=scope.waves, nodes=wave.nodes)


def _record_outcome(wave: Wave, work: Work) -> None:
    if work.output is None:
        wave.raised.append(work.node)
        return
    if work.output:
        wave.wrote[work.node] = list(work.output)
        wave.replaced += work.replaced
    if work.routes is not None:
        wave.labels[work.node] = list(work.routes)
    if work.failure:
        wave.unrouted[work.node] = Unrouted(work.snapshot, public(work.output))


def _route(step: Step, scope: Scope, work: Work) -> None:
    """Follow the labels of work that succeeded, or record its failure and follow `on_error`."""
    if work.failure is None:
        if work.label is not None:
            _jump(step, scope, work, work.label, work.targets)
        elif work.routes is not None:
            for label, targets in (work.routes or {NO_LABEL: []}).items():
                _jump(step, scope, work, label, targets)
        tree.forget(step.record, work)
        return
    scope.errors[work.node] = work.failure.message
    handler = step.spec(work).on_error
    if handler is None:
        scope.failed.append(work.node)
    else:
        scope.handled.append(work.node)
        _jump(step, scope, work, None, [handler])


def _jump(step: Step, scope: Scope, work: Work, label: str | None, targets: list[str]) -> None:
    scope.jumps += targets
    spans.transitions(step, scope, work.node, targets, "on_error" if label is None else "route", label)
    step.emit_for(RouteEvent, work, label=label, targets=targets)


def _begin_retries(step: Step, scope: Scope) -> list[Work]:
    """Clear the errors of the nodes that a retry gave another turn. Returns those whose router alone runs again."""
    routers = []
    for work in step.record.work.many(work_key(scope.id, name) for name in scope.retry_pending):
        scope.errors.pop(work.node, None)
        for members in (scope.failed, scope.handled):
            if work.node in members:
                members.remove(work.node)
        if work.output is not None:
            scope.retry_pending.remove(work.node)
            work.stage, work.failure, work.turn = "finish", None, work.turn + 1
            routers.append(work)
    return routers


def _open_prelude(step: Step, scope: Scope, works: list[Work]) -> None:
    """Begin work that must end before the next wave: the check of the input, or routers that run again."""
    scope.prelude, scope.pending = [work.node for work in works], len(works)
    for work in works:
        step.begin(work)


def _close_prelude(step: Step, scope: Scope) -> None:
    for work in tree.current_work(step.record, scope):
        if work.node != START:
            _route(step, scope, work)
        elif work.failure:
            scope.errors[GRAPH] = work.failure.message
            return  # The prelude stays open, so that a retry checks the input again.
        else:
            state.patch(step, scope, work.output or {})
            ready.fire(step, scope, [START])
            tree.forget(step.record, work)
    scope.prelude = []
