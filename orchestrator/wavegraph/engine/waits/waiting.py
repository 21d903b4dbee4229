"""The rules that every kind of wait shares.

A node that needs a result from outside stops, and its work holds no task. Once each of its waits has a result, it
starts again from its first line, and this time the calls return those results.
"""

from __future__ import annotations

from typing import Protocol

from wavegraph.engine.core import attempts
from wavegraph.engine.core.step import Step
from wavegraph.engine.waits import questions
from wavegraph.model.commands import Wake, wait_timer
from wavegraph.model.rows import Ask, Failure, Wait, Work
from wavegraph.model.state import Ref


class WaitKind(Protocol):
    """What one kind of wait adds to the shared rules. Each is a module of this package."""

    def opened(self, step: Step, work: Work, wait: Wait) -> None:
        """Tell the world outside, so that a result can arrive."""

    def closed(self, step: Step, wait: Wait) -> None:
        """Undo what `opened` did. The wait has its result, has timed out, or was withdrawn."""

    def timeout_problem(self, wait: Wait) -> str:
        """The node's error, if the wait times out and has no default."""


KINDS: dict[str, WaitKind] = {Ask.kind: questions}


def suspend(step: Step, work: Work, asks: list[Ask]) -> None:
    """Open a wait for each thing that the node has asked for."""
    step.move(work, "asking")
    path, item = step.scope_of(work).path, step.item_of(work)
    for ask in asks:
        due = None if ask.timeout is None else step.at + ask.timeout
        wait = step.record.waits[ask.id] = Wait(ask, work.key, work.node, path, item, opened=step.at, due=due)
        if ask.id not in work.waits:
            work.waits.append(ask.id)
        if due is not None:
            step.commands.append(Wake(wait_timer(ask), due))
        KINDS[ask.kind].opened(step, work, wait)


def resolve(step: Step, wait_id: str, result: Ref, by: str | None = None) -> None:
    """Give a wait its result, unless it is closed. The work starts again once it has no open wait."""
    wait = step.record.waits.get(wait_id)
    if wait is None or wait.closed is not None:
        return
    wait.result, wait.by = result, by
    _close(step, wait)
    work = step.record.work[wait.work]
    if not open_waits(step, work):
        step.begin(work)


def time_out(step: Step, wait: Wait) -> None:
    """Give the wait its default, or fail its work."""
    if wait.ask.default is not None:
        resolve(step, wait.ask.id, wait.ask.default)
        return
    work = step.record.work[wait.work]
    withdraw(step, work)
    attempts.fail(step, work, Failure.of("TimeoutError", KINDS[wait.ask.kind].timeout_problem(wait)), retryable=False)


def withdraw(step: Step, work: Work) -> None:
    """Close the work's open waits without a result. If the work runs again, it opens them again."""
    for wait in open_waits(step, work):
        _close(step, wait)


def open_waits(step: Step, work: Work) -> list[Wait]:
    return [wait for wait in step.record.waits.many(work.waits) if wait.closed is None]


def _close(step: Step, wait: Wait) -> None:
    if wait.due is not None:
        step.commands.append(Wake(wait_timer(wait.ask), None))
    wait.closed, wait.due = step.at, None
    KINDS[wait.ask.kind].closed(step, wait)
