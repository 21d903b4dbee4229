"""Gives each receive the signal that a test has scripted for its node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

from wavegraph.exceptions import InvalidInput
from wavegraph.model.asks import Receive
from wavegraph.model.facts import SignalOffered
from wavegraph.model.rows import Wait
from wavegraph.model.signals import Signal
from wavegraph.model.state import State
from wavegraph.model.text import full_name
from wavegraph.values.record import Record
from wavegraph.values.signals import CheckedSignal, receiving


class ScriptedSignals:
    """It remembers what each wait was given, so a run that is resumed gets the same."""

    def __init__(self, by_node: Mapping[str, Any] | None = None) -> None:
        self._by_node = by_node or {}
        self._drawn: dict[tuple[str, int], Any] = {}
        self._given: dict[tuple[str, int], CheckedSignal | None] = {}

    def start_over(self) -> None:
        """Prepare for a new run. Each wait keeps what it drew from an iterator, but functions are called again.

        A function stands for another service, so it may read and change the fakes that the test has just reset.
        """
        self._given.clear()

    def offers_to(self, record: Record) -> list[SignalOffered]:
        """The facts for the open receives that are to get a signal. Large values are added to `record`."""
        offers = []
        for wait, shown in zip(record.waits.many(record.run.receives), receiving(record), strict=True):
            key = wait.ask.id, wait.openings
            if key not in self._given:
                self._given[key] = self._next(wait, shown)
            if signal := self._given[key]:
                record.put_stored(signal.values)
                offers.append(SignalOffered(signal=signal.sent, wait=wait.ask.id))
        return offers

    def _next(self, wait: Wait, shown: State) -> CheckedSignal | None:
        node, ask = full_name(wait.path, wait.node), cast(Receive, wait.ask)
        script = self._by_node.get(node)
        if (key := (ask.id, wait.openings)) not in self._drawn:
            self._drawn[key] = next(script, None) if isinstance(script, Iterator) else script
        drawn = self._drawn[key]
        signal = drawn(shown) if callable(drawn) else drawn
        if signal is None:
            return None
        if not isinstance(signal, Signal) or signal.name not in ask.names:
            raise InvalidInput(
                f"{node!r} waits in {ask.signature.text}, and its script gives {signal!r}. Give a Signal with such a "
                "name, None for no signal, or iter([...]) for several."
            )
        checked = CheckedSignal.of(signal.name, signal.value, signal.id)
        checked.check_against(ask)
        if not isinstance(script, Iterator) and checked == self._given.get((ask.id, wait.openings - 1)):
            raise InvalidInput(f"{node!r} has set {signal!r} aside, and its script would give it again for ever")
        return checked
