"""The signals that a caller gives to a run in one process, as facts for its first step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from wavegraph.exceptions import InvalidInput
from wavegraph.model.commands import wait_timer
from wavegraph.model.facts import Fact, Signalled, Woke
from wavegraph.model.rows import ENDED
from wavegraph.model.signals import MOST_UNRECEIVED, Signal
from wavegraph.values.record import Record
from wavegraph.values.signals import CheckedSignal, has_ended, is_repeat, receivers_of, too_many

Signals: TypeAlias = Mapping[Any, object] | Iterable[Signal]
"""A list of `Signal`, or values by name. A pair of a name and a key reaches only the receive that matches that key."""


def signal_facts(record: Record, signals: Signals | None, now: float) -> list[Fact]:
    """Check the signals, and add their values to `record`. There is no fact if all are repeats."""
    run = record.run
    new = [each for each in _checked(signals) if not is_repeat(record, each.sent)]
    if not new:
        return []
    if run.status in ENDED:
        raise has_ended(run, run.status)
    if run.due is not None and run.due <= now:
        raise has_ended(run, "past its deadline")
    # No timer runs while a run is paused. A receive whose time is up must time out before it is given a signal.
    overdue = {wait.ask.id: wait.ask for wait in record.waits.many(run.receives) if wait.due and wait.due <= now}
    taken: set[str] = set()
    for signal in new:
        for ask in receivers_of(record, signal.sent):
            if ask.id not in taken and ask.id not in overdue:
                signal.check_against(ask)
                taken.add(ask.id)
                break
        record.put_stored(signal.values)
    if run.unreceived_signals + len(new) - len(taken) > MOST_UNRECEIVED:
        raise too_many(run)
    return [*(Woke(timer=wait_timer(ask)) for ask in overdue.values()), *(Signalled(signal=each.sent) for each in new)]


def _checked(signals: object) -> list[CheckedSignal]:
    if isinstance(signals, Mapping):
        pairs = (key if isinstance(key, tuple) and len(key) == 2 else (key, None) for key in signals)
        values = zip(pairs, signals.values(), strict=True)
        return [CheckedSignal.of(name, value, match=match) for (name, match), value in values]
    listed: list[Any] = [] if signals is None else list(signals) if isinstance(signals, Iterable) else [signals]
    if not all(isinstance(each, Signal) for each in listed):
        raise InvalidInput("signals must be a dict of names and their values, or a list of Signal")
    return [CheckedSignal.of(each.name, each.value, each.id) for each in listed]
