"""Events and questions as users see them, with values in place of the refs that are stored."""

from __future__ import annotations

from datetime import UTC, datetime

from wavegraph.model.events import (
    WAVE_COUNT,
    GraphEndEvent,
    GraphStreamEvent,
    NodeEndEvent,
    NodeStreamEvent,
    SignalSetAsideEvent,
)
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import ROOT
from wavegraph.values.record import Record


def with_values(event: GraphStreamEvent, record: Record) -> GraphStreamEvent:
    match event:
        case NodeEndEvent():
            return event.model_copy(update={"output": record.public(event.output)})
        case GraphEndEvent():
            waves = event.waves
            if WAVE_COUNT in event.state:
                keys = (f"{ROOT}/{number}" for number in range(1, int(event.state[WAVE_COUNT]) + 1))
                waves = [wave.nodes for wave in record.waves.many(keys)]
            return event.model_copy(update={"state": record.public(event.state), "waves": waves})
        case NodeStreamEvent():
            return event.model_copy(update={"data": record.value(event.data)})
        case SignalSetAsideEvent():
            return event.model_copy(update={"value": record.value(event.value)})
    return event


def interrupt_of(record: Record, question_id: str) -> Interrupt:
    wait, question = record.waits[question_id], record.question(question_id)
    assert question
    return Interrupt(
        id=question_id,
        run_id=record.run.id,
        node=wait.node,
        question=question.question,
        schema=question.schema,
        metadata=record.value(question.metadata),
        scope=tuple(wait.path),
        item=wait.item,
        expires=None if wait.due is None else datetime.fromtimestamp(wait.due, UTC),
        refusal=question.refusal,
    )
