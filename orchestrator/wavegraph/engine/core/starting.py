"""A run that may not start at once: it waits for its turn in a series, or for its `start_at`, or for both.

Meanwhile it is running, and has a root scope that holds its input. So it keeps signals, moves with a deploy and can be
cancelled, by the ordinary rules. Its start event, its deadline and its duration all begin when it starts.
"""

from __future__ import annotations

from dataclasses import replace

from wavegraph.engine.core import carry, lifecycle, state, waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.recovery import resume
from wavegraph.model.commands import START_TIMER, Wake
from wavegraph.model.facts import TurnCame
from wavegraph.model.rows import GRAPH, Pending


def wait(step: Step, pending: Pending) -> None:
    """Begin to wait, because the run has been submitted, or has been retried before it ever started."""
    root = step.record.root
    pending.is_waiting, root.status = True, "running"
    root.errors.pop(GRAPH, None)
    if step.run.start_at is not None:
        step.commands.append(Wake(START_TIMER, step.run.start_at))
    start_if_ready(step)


def take_turn(step: Step, fact: TurnCame) -> None:
    """A run that has been cancelled ignores its turn. A retry gives it another."""
    if (pending := step.run.pending) and pending.is_waiting:
        step.run.carried, pending.needs_turn = fact.carried, False
        start_if_ready(step)


def start_if_ready(step: Step) -> None:
    run, pending = step.run, step.run.pending
    if not pending or not pending.is_waiting or pending.needs_turn or not step.is_due(run.start_at or 0):
        return
    root = step.record.root
    if not pending.is_fork:
        try:
            refs = carry.first_state(step, step.record.refs(root.state))
        except carry.Misfit as misfit:
            lifecycle.abort(step, "failed", str(misfit))
            return
        # Patch 0 is written anew, so that wave 0 of the history, and a fork from it, have the carried keys too.
        root.state = replace(root.state, top=-1)
        state.write_whole(step, root, refs)
        step.record.forget_states()
    stop_waiting(step)
    run.pending, run.created = None, step.at
    lifecycle.set_deadline(step, run.deadline)
    if root.waves:
        resume.grant_turns(step, root)
    else:
        waves.enter(step, root)


def stop_waiting(step: Step) -> None:
    """The run starts, or ends without having started. In both cases it gets a start event, as every end event has."""
    run, pending = step.run, step.run.pending
    if pending and pending.is_waiting:
        pending.is_waiting, pending.needs_turn = False, run.series is not None
        if run.start_at is not None:
            step.commands.append(Wake(START_TIMER, None))
        lifecycle.announce_start(step, resumed=step.record.root.waves > 0)
