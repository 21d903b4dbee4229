"""The kind of wait whose result is a signal. `signals` has the rules for a signal that arrives."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import late_signals
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import Receive
from wavegraph.model.commands import ListReceive, UnlistReceive
from wavegraph.model.events import SignalSetAsideEvent, WaitOutcome
from wavegraph.model.rows import Wait, Work
from wavegraph.model.signals import SentSignal, address_of
from wavegraph.model.state import Ref
from wavegraph.values.encoding import dumps


class Receives(WaitKind[Receive]):
    needs_someone = True

    def reopened(self, step: Step, work: Work, earlier: Wait, ask: Receive) -> Receive:
        """A deploy may have changed its names or its schema, so the latest call counts.

        A node that refuses its signal asks again under the same id. It keeps its timeout and its place among the
        waiters, and no number of bad signals brings it to the limit on a visit's waits.
        """
        if ask.refusal is None or earlier.result is None:
            return ask
        signal = step.record.value(earlier.result)
        about = {"name": signal["name"], "signal_id": signal["id"], "value": step.record.put(signal["value"])}
        step.emit_for(SignalSetAsideEvent, work, problem=ask.refusal, **about)
        return replace(ask, refusal=None, due=cast(Receive, earlier.ask).due)

    def due(self, step: Step, ask: Receive, first_opened: float) -> float | None:
        return super().due(step, ask, first_opened) if ask.due is None else ask.due

    def opened(self, step: Step, work: Work, wait: Wait, ask: Receive) -> None:
        wait.ask = replace(ask, due=wait.due)
        step.run.receives[ask.id] = list(ask.names)
        late_signals.note_receive(step, work, ask)
        self.recovered(step, wait, ask)

    def recovered(self, step: Step, wait: Wait, ask: Receive) -> None:
        if ask.match is not None:
            step.commands.append(ListReceive(ask.id, _addresses(ask), since=wait.opened))

    def result_at_hand(self, step: Step, wait: Wait, ask: Receive) -> tuple[Ref, WaitOutcome] | None:
        """The earliest signal that the run holds for it. A receive that only looks does not pause the run."""
        held = step.run.signals
        addresses = (address_of(name, match) for name in ask.names for match in {None, ask.match})
        address = min((each for each in addresses if each in held), key=lambda each: held[each][0], default=None)
        if address is None:
            return ("null", "timeout") if ask.timeout == 0 and ask.match is None else None
        number = str(held[address].pop(0))
        if not held[address]:
            del held[address]
        signal = step.record.signals[number]
        del step.record.signals[number]
        return result_of(step, signal), "result"

    def closed(self, step: Step, wait: Wait, ask: Receive) -> None:
        del step.run.receives[ask.id]
        if ask.match is not None:
            step.commands.append(UnlistReceive(ask.id, _addresses(ask)))


def _addresses(ask: Receive) -> list[str]:
    return [address_of(name, ask.match) for name in ask.names]


def result_of(step: Step, signal: SentSignal) -> Ref:
    """The result of the wait that takes this signal."""
    value = step.record.text(signal.value)
    return step.record.put_text(f'{{"name":{dumps(signal.name)},"id":{dumps(signal.id)},"value":{value}}}')
