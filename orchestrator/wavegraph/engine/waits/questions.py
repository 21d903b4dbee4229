"""The kind of wait whose result is a person's answer."""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import Question
from wavegraph.model.commands import ListQuestion
from wavegraph.model.events import NodeInterruptEvent
from wavegraph.model.rows import Wait, Work
from wavegraph.values.views import interrupt_of


class Questions(WaitKind[Question]):
    needs_someone = True

    def opened(self, step: Step, work: Work, wait: Wait, ask: Question) -> None:
        step.run.questions.append(ask.id)
        step.commands.append(ListQuestion(ask.id, open=True))
        step.emit_for(NodeInterruptEvent, work, interrupt=interrupt_of(step.record, ask.id))

    def closed(self, step: Step, wait: Wait, ask: Question) -> None:
        step.run.questions.remove(ask.id)
        step.commands.append(ListQuestion(ask.id, open=False))

    def timeout_problem(self, ask: Question) -> str:
        return f"nobody answered {ask.question!r} within timeout={ask.timeout:g}"
