"""Feeds: a reader's position in the events of a run or of a series, which clients and the server both read from."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from wavegraph.client.arguments import CURSOR
from wavegraph.exceptions import InvalidInput, UnknownRun
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.rows import ENDED
from wavegraph.store.database import Database
from wavegraph.store.runs import Runs, RunSummary
from wavegraph.store.series import Head, SeriesIndex
from wavegraph.values.submission import check_id

Select: TypeAlias = Callable[[GraphStreamEvent], GraphStreamEvent | None]
"""Is given each event before its values are read. An event for which it returns `None` is left out."""

Entry: TypeAlias = tuple[str, GraphStreamEvent]
"""An event, and the cursor from which a reader goes on after it."""

_BATCH = 500


class Feed(ABC):
    is_caught_up = False
    """The last `read` reached the last event that there was."""

    @property
    @abstractmethod
    def cursor(self) -> str:
        """Where the next `read` starts. It moves past the events that are left out, too."""

    @abstractmethod
    def channels(self) -> list[str]:
        """Those on which news for the next `read` is announced."""

    @abstractmethod
    def read(self, most: int) -> list[Entry]:
        """Examine at most so many events, and return those that are selected."""

    @abstractmethod
    def has_ended(self) -> bool:
        """Whether nothing will follow the last `read`."""

    def read_some(self) -> list[Entry]:
        """Read until an event is selected or none is left."""
        while not (entries := self.read(_BATCH)) and not self.is_caught_up:
            pass
        return entries


class RunFeed(Feed):
    def __init__(self, database: Database, uid: str, after: int, select: Select) -> None:
        self._runs = Runs(database)
        self._keys = database.keys
        self._uid = uid
        self._after = after
        self._select = select
        self.is_at_rest = False
        """No event follows the last `read` until someone answers or retries."""

    @property
    def cursor(self) -> str:
        return str(self._after)

    def channels(self) -> list[str]:
        return [self._keys.events_channel(self._uid)]

    def read(self, most: int) -> list[Entry]:
        events, last, self.is_at_rest = self._runs.events(self._uid, self._after, most, self._select)
        self._after, self.is_caught_up = last, last - self._after < most
        return [(str(event.seq), event) for event in events]

    def has_ended(self) -> bool:
        return self.is_at_rest and is_exhausted(self._runs.summary(self._uid), self._after)


class Position(NamedTuple):
    """In a series: after the event `seq` of the run with this number, or else before the next run that there is."""

    number: int
    seq: int

    @classmethod
    def of(cls, cursor: object) -> Self:
        if not isinstance(cursor, str) or not re.fullmatch(f"{CURSOR}-{CURSOR}", cursor):
            raise InvalidInput(f"{cursor!r} is not a position in the events of a series")
        return cls(*map(int, cursor.split("-")))

    def __str__(self) -> str:
        return f"{self.number}-{self.seq}"


@dataclass
class SeriesFeed(Feed):
    """Gives all of a run's events and then the next run's, in the order of the series. It ends when that is deleted."""

    database: Database
    name: str
    position: Position
    select: Select
    uid: str | None = None
    """That of the series. With `None`, the feed keeps to the first series that it finds under the name."""
    graphs: Collection[str] | None = None
    """It also ends if the series turns out to be of a graph that is not among these."""

    def __post_init__(self) -> None:
        self._index = SeriesIndex(self.database)
        self._run_channels: list[str] = []
        self._has_ended = False

    @property
    def cursor(self) -> str:
        return str(self.position)

    def channels(self) -> list[str]:
        return [self.database.keys.series_channel(self.name), *self._run_channels]

    def read(self, most: int) -> list[Entry]:
        # The order of these reads matters. If the head is still ours, so were the runs. And a run that was seen to
        # have a successor can no longer be retried, so once it has ended it is safe to leave.
        runs = self._index.after(self.name, self.position.number - 1, 2)
        head = self._index.head(self.name)
        self.uid = self.uid or head.uid
        self._has_ended = not is_same_series(head, self.uid, self.graphs)
        if self._has_ended or not runs:
            self._run_channels, self.is_caught_up = [], True
            return []
        run, *later = runs
        if run.number <= head.deleted:
            return self._leave(head.deleted, [])
        seq = self.position.seq if run.number == self.position.number else 0
        feed = RunFeed(self.database, run.uid, seq, self.select)
        try:
            entries = [(str(Position(run.number, event.seq)), event) for _, event in feed.read(most)]
            if later and feed.has_ended():
                return self._leave(run.number, entries)
        except UnknownRun:
            return self._leave(run.number, [])
        self.position = Position(run.number, int(feed.cursor))
        self._run_channels, self.is_caught_up = feed.channels(), feed.is_caught_up
        return entries

    def has_ended(self) -> bool:
        return self._has_ended

    def _leave(self, number: int, entries: list[Entry]) -> list[Entry]:
        self.position, self.is_caught_up = Position(number + 1, 0), False
        return entries


def is_same_series(head: Head, uid: str | None, graphs: Collection[str] | None) -> bool:
    """Whether a series is still the one with this uid, and is not of a graph outside `graphs`."""
    return head.uid == uid and (graphs is None or head.graph is None or head.graph in graphs)


def start_in_series(database: Database, name: str, after: str | None, from_run: str | None) -> Position:
    """Where a reader starts: after a cursor, or else at the start of a run, or else at the oldest run that is kept."""
    if after is not None:
        return Position.of(after)
    if from_run is None:
        return Position(0, 0)
    for uid in Runs(database).uids([check_id(from_run, "from_run")]):
        if number := SeriesIndex(database).number(name, uid):
            return Position(number, 0)
    raise UnknownRun(f"the series {name!r} has no run {from_run!r}")


def seq_in(cursor: str) -> int:
    if not re.fullmatch(CURSOR, cursor):
        raise InvalidInput(f"{cursor!r} is not a position in the events of a run")
    return int(cursor)


def is_exhausted(run: RunSummary, after: int) -> bool:
    """Whether the run has ended, and has no event after this one."""
    return run.status in ENDED and run.seq <= after
