"""Halts work, and starts it again."""

from __future__ import annotations

from collections.abc import Iterable

from wavegraph.engine.core import attempts, waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import undo_log
from wavegraph.engine.nested import maps, renaming, tree
from wavegraph.engine.waits import waiting, watches
from wavegraph.model.codec import digest
from wavegraph.model.commands import DEADLINE_TIMER, Wake, wait_timer, work_timer
from wavegraph.model.rows import GRAPH, Scope, Work
from wavegraph.model.topology import START


def halt(step: Step, works: Iterable[Work]) -> None:
    """Stop all unfinished work, at every depth, and leave it idle. Finished work keeps its outcome."""
    for work in tree.walk(step.record, works):
        if work.phase not in ("done", "failed"):
            attempts.revoke(step, work)
            waiting.withdraw(step, work)
            watches.revoke_unawaited(step, work)
            step.move(work, "idle")


def abandon(step: Step, works: list[Work]) -> None:
    """Halt work that is about to get a new identity. Only a run that was quarantined has any that is not halted."""
    for work in tree.walk(step.record, works):
        # A worker may claim its task until this is committed, and that report would no longer find the undo's entry.
        undo_log.update(step, work, began=work.task_id is not None)
    halt(step, works)


def recover(step: Step, *, is_new_driver: bool) -> None:
    """Send every outstanding task again, and set every timer again. No failed node gets another turn."""
    if step.run.due is not None:
        step.commands.append(Wake(DEADLINE_TIMER, step.run.due))
    if step.run.undo and is_new_driver:
        step.run.undo.stopping = {}
    for work in tree.walk(step.record, tree.current_work(step.record, step.record.root) + tree.handlers(step.record)):
        if work.task_id is not None:
            attempts.revoke(step, work)
            step.begin(work)
        elif work.due is not None:
            step.commands.append(Wake(work_timer(work.key), work.due))
        for wait in waiting.open_waits(step, work):
            waiting.KINDS[wait.ask.kind].recovered(step, wait, wait.ask)
            if wait.due is not None:
                step.commands.append(Wake(wait_timer(wait.ask), wait.due))


def grant_turns(step: Step, scope: Scope, also: Iterable[str] = ()) -> None:
    """Give another turn to each unhandled failure, and to each handled one in `also`. `max_steps` counts anew."""
    graph = step.graph(scope)
    scope.status, scope.steps = "running", 0
    scope.errors.pop(GRAPH, None)
    retry_pending = [*scope.retry_pending, *scope.failed, *also]
    _lift_visit_limits(step, scope, retry_pending)
    fit_to_graph(step, scope)
    collided, scope.collided = set(scope.collided), []
    for work in tree.current_work(step.record, scope):
        if work.node in collided or (work.node == START and work.failure):
            tree.forget_inside(step.record, work)
            work.stage = "admit" if work.node == START else "run"
            scope.pending += 1
            waves.next_turn(step, work)
        elif work.phase == "idle":
            step.begin(work)
        elif work.phase == "nested":
            _grant_inside(step, work)
        elif work.phase in ("done", "failed") and work.failure and step.spec(work).on_error is None:
            retry_pending.append(work.node)
    scope.retry_pending = graph.in_order(retry_pending)
    if not scope.pending:
        step.agenda.append(scope)


def reset_identities(step: Step, works: Iterable[Work], salt: str) -> None:
    """Give these and all the work inside them a new idempotency key, an empty journal and no answers."""
    for work in tree.walk(step.record, works):
        tree.forget_journal(step.record, work)
        work.identity, work.waits = digest(work.identity, salt), []
        if work.child is not None:
            step.record.scope(work.child).identity = work.identity


def _grant_inside(step: Step, work: Work) -> None:
    if work.child is not None:
        grant_turns(step, step.record.scope(work.child))
    elif work.items:
        for item in tree.inside(step.record, work):
            if item.phase == "nested":
                _grant_inside(step, item)
        maps.grant_turns(step, work)


def _lift_visit_limits(step: Step, scope: Scope, retry_pending: list[str]) -> None:
    """Give back the edges and jumps that `max_visits` dropped, to each node that may now run.

    A node that would be left out again stays in `limited`. A settled join after it waits for a limited node on every
    path, but for a triggered node only on some, so triggering it could let that join run too early.
    """
    limited, scope.limited = scope.limited, []
    step.record.load_node_states(scope, limited)
    for name in limited:
        node = step.record.node_state(scope, name)
        if name not in retry_pending and node.visits >= step.graph(scope).specs[name].max_visits:
            scope.limited.append(name)
            continue
        scope.errors.pop(name, None)
        if own := scope.own_errors.pop(name):
            scope.errors[name] = own
        node.unconsumed = list(dict.fromkeys(node.held_edges + node.unconsumed))
        if node.unconsumed and name not in scope.triggered:
            scope.triggered.append(name)
        if node.held_jump:
            scope.jumps.append(name)
        node.held_edges, node.held_jump = [], False


def fit_to_graph(step: Step, scope: Scope) -> None:
    """Forget the edges and the handled failures that a changed graph no longer has, and take its new `inputs`."""
    renaming.add_new_inputs(step, scope)
    graph = step.graph(scope)
    edges = {(edge.source, edge.target) for edge in graph.edges}
    step.record.load_node_states(scope, scope.triggered)
    triggered = {name: step.record.node_state(scope, name) for name in scope.triggered}
    for name, node in triggered.items():
        node.unconsumed = [source for source in node.unconsumed if (source, name) in edges]
    scope.triggered = [name for name, node in triggered.items() if node.unconsumed]
    scope.handled = [name for name in scope.handled if name in graph.specs]
