"""What a kind of wait may add to the rules that all kinds share, which are in `waiting`."""

from __future__ import annotations

from typing import Generic, TypeVar

from wavegraph.engine.core.step import Step
from wavegraph.model.asks import Ask
from wavegraph.model.events import WaitOutcome
from wavegraph.model.rows import Wait, Work
from wavegraph.model.state import Ref

A = TypeVar("A", bound=Ask)


class WaitKind(Generic[A]):
    needs_someone = False
    """Only a person or a service can end it, so a run that has nothing else to do is paused."""

    def due(self, step: Step, ask: A, first_opened: float) -> float | None:
        """When the wait times out. A retry may open a wait again, and its timeout then starts anew."""
        return None if ask.timeout is None else step.at + ask.timeout

    def reopened(self, step: Step, work: Work, earlier: Wait, ask: A) -> Ask:
        """What a wait on `ctx` asks for when its node asks again. By default the first call's arguments count."""
        return earlier.ask

    def opened(self, step: Step, work: Work, wait: Wait, ask: A) -> None:
        """Tell the world outside, so that a result can arrive."""

    def recovered(self, step: Step, wait: Wait, ask: A) -> None:
        """The wait is open, and its run has been quarantined or had no driver. Tell the world again, if need be."""

    def result_at_hand(self, step: Step, wait: Wait, ask: A) -> tuple[Ref, WaitOutcome] | None:
        """The result of a wait that has just been opened, if the run has one already."""

    def closed(self, step: Step, wait: Wait, ask: A) -> None:
        """Undo what `opened` did. The wait has its result, has timed out, or was withdrawn."""

    def defer_timeout(self, step: Step, wait: Wait, ask: A) -> bool:
        """The wait's time is up. Return True to leave it open, and then resolve it soon."""
        return False

    def event_fields(self, ask: A) -> dict[str, object]:
        """What the wait's events say beyond those of every kind."""
        return {}

    def timeout_problem(self, ask: A) -> str:
        """The node's error, if the wait times out and has no default."""
        return f"its wait got no result within timeout={ask.timeout:g}"
