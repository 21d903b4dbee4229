"""The kind of wait whose result is a person's answer. See `waiting.WaitKind`."""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.model.commands import ListQuestion
from wavegraph.model.events import NodeInterruptEvent
from wavegraph.model.rows import Wait, Work
from wavegraph.values.views import interrupt_of


def opened(step: Step, work: Work, wait: Wait) -> None:
    step.run.questions.append(wait.ask.id)
    step.commands.append(ListQuestion(wait.ask.id, open=True))
    step.emit_for(NodeInterruptEvent, work, interrupt=interrupt_of(step.record, wait.ask.id))


def closed(step: Step, wait: Wait) -> None:
    step.run.questions.remove(wait.ask.id)
    step.commands.append(ListQuestion(wait.ask.id, open=False))


def timeout_problem(wait: Wait) -> str:
    return f"nobody answered {wait.ask.question!r} within timeout={wait.ask.timeout:g}"
