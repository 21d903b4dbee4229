"""A rewound run waits for new signals, so it sets aside those that came too late for the visits that it takes back.

Otherwise the webhook of a payment that was refunded would confirm the next one. A signal that came early, which no such
visit had waited for, stays.
"""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import undo_log
from wavegraph.model.asks import Receive
from wavegraph.model.events import SignalSetAsideEvent
from wavegraph.model.rows import Receiver, Work
from wavegraph.model.signals import address_of

_PROBLEM = "it came too late for a visit that the retry has taken back"


def note_receive(step: Step, work: Work, ask: Receive) -> None:
    if step.topology.undoable:
        *_, outermost = undo_log.outwards(step, work)
        receiver = Receiver(step.record.root.waves, outermost.node, outermost.visit, outermost.attempt)
        for name in ask.names:
            for match in (None, ask.match):
                step.record.receivers[address_of(name, match)] = receiver


def set_aside(step: Step, first_wave: int) -> None:
    """Drop the signals that the run holds, and that a visit of this root wave or a later one had waited for."""
    record, held = step.record, step.run.signals
    record.receivers.load(held)
    late = {
        str(number): receiver
        for address in list(held)
        if (receiver := record.receivers.peek(address)) and receiver.wave >= first_wave
        for number in held.pop(address)
    }
    for (number, receiver), signal in zip(late.items(), record.signals.many(late), strict=True):
        where = {"node": receiver.node, "visit": receiver.visit, "attempt": receiver.attempt}
        about = {"name": signal.name, "signal_id": signal.id, "value": signal.value}
        step.emit(SignalSetAsideEvent, record.root, problem=_PROBLEM, **where, **about)
        del record.signals[number]
