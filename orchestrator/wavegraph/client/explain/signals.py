"""What `explain` says of a receive, beyond what it says of every wait."""

from __future__ import annotations

from itertools import islice

from wavegraph.client.phrases import command
from wavegraph.model.asks import Receive
from wavegraph.model.text import counted, listing
from wavegraph.values.record import Record

_NAMES_READ = 20


def held_signals(record: Record) -> str:
    """A sentence with its leading space, if the run holds signals. A misspelt name shows up here."""
    keys = [str(numbers[0]) for numbers in islice(record.run.signals.values(), _NAMES_READ)]
    record.signals.load(keys)
    if not (names := [signal.name for key in keys if (signal := record.signals.peek(key))]):
        return ""
    return (
        f" The run holds {counted(record.run.unreceived_signals, 'signal')} that no node waits for: {listing(names)}."
    )


def how_to_send(run_id: str, ask: Receive) -> str:
    target = ["--run", run_id] if ask.match is None else ["--match", ask.match]
    name = ["--", ask.names[0]] if ask.names[0].startswith("-") else ask.names[:1]
    return f"Send the signal: {command('signal', *target, *name, *(['JSON'] if ask.schema else []))}."
