"""The kinds of wait that start a child run: "call" waits for its end, and "spawn" only for its start.

These rules only say when the wait has changed. A driver then looks at the wait and at the child, and does what is
missing: it starts, retries or cancels the child, or reports `ChildReported`.
"""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import Ask, ChildAsk
from wavegraph.model.outbox import CHILDREN, Link, ToOutbox
from wavegraph.model.rows import Wait, Work


class Children(WaitKind[ChildAsk]):
    def reopened(self, step: Step, work: Work, earlier: Wait, ask: ChildAsk) -> Ask:
        return ask if earlier.is_refused else earlier.ask

    def opened(self, step: Step, work: Work, wait: Wait, ask: ChildAsk) -> None:
        _tell_driver(step, ask)

    def recovered(self, step: Step, wait: Wait, ask: ChildAsk) -> None:
        _tell_driver(step, ask)

    def closed(self, step: Step, wait: Wait, ask: ChildAsk) -> None:
        """A called child is to be cancelled if its wait was withdrawn, and need not be kept once it has succeeded."""
        if ask.kind == "call" and wait.failed_in is None:
            _tell_driver(step, ask)

    def event_fields(self, ask: ChildAsk) -> dict[str, object]:
        return {"child": ask.run_id}


def _tell_driver(step: Step, ask: ChildAsk) -> None:
    step.commands.append(ToOutbox(CHILDREN, Link(step.run.uid, ask.id)))
