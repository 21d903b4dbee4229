"""The kind of wait that only its timeout ends."""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import Sleep


class Sleeps(WaitKind[Sleep]):
    def due(self, step: Step, ask: Sleep, first_opened: float) -> float | None:
        """The time is fixed at the first call, so a retry does not begin the sleep again."""
        return ask.until if ask.timeout is None else first_opened + ask.timeout
