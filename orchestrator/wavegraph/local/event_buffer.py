"""A stream's events, on their way from the driver's thread to their reader.

An event is saved with the step that made it, and only then shown. It stays in the checkpoint until a save after the
reader has finished with it. So a stream that is closed goes on exactly where it was, and a process that is killed may
repeat events, under the same `seq`, but loses none.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from wavegraph.model.events import GraphStreamEvent

_FULL = 256
_LOW = _FULL // 2


class EventBuffer:
    def __init__(self, wake_reader: Callable[[], None], wake_driver: Callable[[], None]) -> None:
        self.shown = 0
        """The `seq` of the last event that the reader got."""
        self.read = 0
        """The `seq` of the last event that the reader has finished with, which it shows by asking for the next."""
        self._ready: deque[GraphStreamEvent] = deque()
        self._wake_reader = wake_reader
        self._wake_driver = wake_driver

    @property
    def is_full(self) -> bool:
        return len(self._ready) >= _FULL

    @property
    def is_low(self) -> bool:
        return len(self._ready) <= _LOW

    def unread(self, events: Sequence[GraphStreamEvent]) -> list[GraphStreamEvent]:
        read = self.read
        return [event for event in events if event.seq > read]

    def add(self, events: Sequence[GraphStreamEvent]) -> None:
        self._ready.extend(events)
        self._wake_reader()

    def next(self) -> GraphStreamEvent | None:
        self.read = self.shown
        if not self._ready:
            return None
        event = self._ready.popleft()
        self.shown = event.seq
        if len(self._ready) == _LOW:
            self._wake_driver()
        return event
