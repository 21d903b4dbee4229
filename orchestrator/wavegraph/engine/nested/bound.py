"""One bound on a run's busy work, so that maps and subgraphs do not multiply their widths.

While the run is at its bound, no map begins another item and no subgraph opens another wave. They wait in
`RunRow.held_back`. A wave opens whole, so the run can pass its bound by one wave.

They also wait there once a step has begun as much work as its driver allows. A timer then asks for the next step at
once, and the driver can serve other runs in between.

This cannot deadlock: only busy work counts, and busy work ends without anyone's help. Subgraphs and waits are not busy.
"""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import maps
from wavegraph.model.commands import BUDGET_TIMER, Wake
from wavegraph.model.formats import HELD_WAVES
from wavegraph.model.rows import Scope, Work, work_key


def holds_wave(step: Step, scope: Scope) -> bool:
    """Hold back a subgraph that is between two waves, if the run is at its bound. Returns whether it is held."""
    has_more = scope.triggered or scope.jumps or scope.retry_pending
    if scope.parent is None or not has_more or not _is_reached(step) or not step.use(HELD_WAVES):
        return False
    hold_back(step, step.record.work[scope.parent])
    return True


def hold_back(step: Step, work: Work) -> None:
    """Queue a map or subgraph ahead of any map that encloses it, so that begun items finish before more begin."""
    held_back = step.run.held_back
    if work.key not in held_back:
        places = [held_back.index(key) for key in _enclosing_maps(step, work) if key in held_back]
        held_back.insert(min(places, default=len(held_back)), work.key)


def keep_share(step: Step, work: Work) -> None:
    """Move the map to the front of `held_back` if the map there has more items in flight, and is not inside it.

    With strict turns, a map whose items take long to end would gain every task that a quicker map gives back.
    """
    held_back = step.run.held_back
    first = step.record.work.get(held_back[0]) if work.key in held_back else None
    if not (first and first.items and work.items):
        return
    if len(work.items.in_flight) < len(first.items.in_flight) and work.key not in _enclosing_maps(step, first):
        held_back.remove(work.key)
        held_back.insert(0, work.key)


def release(step: Step) -> bool:
    """Let the first map or subgraph that is held back go on, if the run has room. Returns whether to call it again."""
    if not step.run.held_back or _is_reached(step) or _is_spent(step):
        return False
    work = step.record.work.get(step.run.held_back.pop(0))
    if work is None or work.phase != "nested":  # It has been halted since.
        return True
    if work.items:
        maps.top_up(step, work)
    elif work.child is not None and not (child := step.record.scope(work.child)).pending:
        step.agenda.append(child)
    return True


def set_timer(step: Step, *, may_be_set: bool) -> None:
    """Ask for another step if the budget alone holds work back. Any fact releases it, so the timer needs no rule."""
    if step.run.held_back and not _is_reached(step):
        step.commands.append(Wake(BUDGET_TIMER, step.now))
    elif may_be_set:
        step.commands.append(Wake(BUDGET_TIMER, None))


def _is_spent(step: Step) -> bool:
    """A step goes on while no work is busy, because the run would otherwise count as paused."""
    return step.begun >= step.options.most_begun and step.run.busy > 0


def _is_reached(step: Step) -> bool:
    """The agenda counts, because the nodes of a wave that has just opened are there, and are not busy yet."""
    return step.run.busy + len(step.agenda) >= max(step.run.window, step.topology.largest_concurrency)


def _enclosing_maps(step: Step, work: Work) -> set[str]:
    """The keys of the maps that the work is an item of, or lies inside."""
    keys = set()
    while True:
        if work.item is not None:
            keys.add(work_key(work.scope, work.node))
        if (parent := step.scope_of(work).parent) is None:
            return keys
        work = step.record.work[parent]
