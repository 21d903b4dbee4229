"""A series in Redis: its runs in order, and whose turn it is. `store/carried.py` has what it carries.

The queue lists exactly the runs that have not ended, since `set_status` keeps it. The first of them gets the turn, as a
fact, once the run before it has stopped and its values have been carried. The fields of the series' hash are:

    uid         random, and new after the series has been deleted or has expired
    graph       the graph of its runs
    schedule    the key of the schedule that starts them, if one does. The series does not expire while that exists.
    latest      the number of the last run that joined, which is the only one that can be retried
    live        the uid of the run that has been given the turn, until it ends
    replaced    the runs up to this number get no turn, and are to be cancelled
    cancelled   how far that has got
    poll        the last message that was posted to look again, and for when
    deleted     the runs up to this number carry nothing, because the series was deleted after they joined
    expired     the runs up to this number were left when the series expired, and no stream token of it opens them
    archived    how many of its runs are archived, and so are not in its index; none has a number above `archived_to`
"""

from __future__ import annotations

from typing import NamedTuple
from uuid import uuid4

from wavegraph.exceptions import RunConflict
from wavegraph.model.filters import RunFilter
from wavegraph.store.database import Database
from wavegraph.store.finding import Finder

_AT_A_TIME = 50


class Joined(NamedTuple):
    """A run of a series."""

    uid: str
    number: int
    """Its position among all submits, which orders the series."""


class Head(NamedTuple):
    uid: str | None
    graph: str | None
    """`None` until a run has joined."""
    deleted: int
    """The runs up to this number belong to an earlier series of the name, and are being deleted."""
    expired: int
    """Those up to this number belong to an earlier series too, and are still kept."""


class Place(NamedTuple):
    """Where a run stands in its series' queue."""

    ahead: int
    first: str | None
    """The uid of the first run in the queue."""
    is_stopping: bool
    """The code of a revoked task may still be running."""


class SeriesIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def uid(self, name: str) -> str | None:
        """What tells this series from an earlier or later one of the same name, if it exists."""
        uid: str | None = self._database.command("HGET", self._keys.series(name), "uid")
        return uid

    def head(self, name: str) -> Head:
        uid, graph, deleted, expired = self._database.command("HMGET", self._keys.series(name), *Head._fields)
        return Head(uid, graph, int(deleted or 0), int(expired or 0))

    def number(self, name: str, uid: str) -> int | None:
        """That of a run, if it is in the series."""
        number = self._database.command("ZSCORE", self._keys.series_runs(name), uid)
        if number is None and self._database.archive:
            series, number = self._database.command("HMGET", self._keys.run(uid), "series", "number")
            return int(number) if series == name else None
        return None if number is None else int(number)

    def is_latest(self, name: str, uid: str) -> bool:
        """Whether no run has joined after this one, which can therefore be retried."""
        self._remember(name)
        return self.number(name, uid) == int(self._database.command("HGET", self._keys.series(name), "latest") or 0)

    def open(self, name: str) -> str:
        """The uid of the series. It makes an empty series if there is none."""
        return str(self._database.script("open_series", series=name, uid=uuid4().hex))

    def after(self, name: str, number: int = 0, most: int = _AT_A_TIME) -> list[Joined]:
        """The runs whose number is above `number`, in the order of acceptance. Deleted ones are left out.

        An empty message on `keys.series_channel(name)` says that a run has joined, or that the series was deleted.
        """
        self._remember(name)
        index = _between(self._keys.series_runs(name), number, "+inf", most)
        mark = ("HGET", self._keys.series(name), "archived_to")
        before, flat, after = self._database.pipeline([mark, index, mark])  # A run may come or go meanwhile.
        if any(archived_to and int(archived_to) > number for archived_to in (before, after)):
            matches, _ = Finder(self._database).oldest(RunFilter(series=name), number, most)
            return [Joined(each.uid, each.number) for each in matches]
        return _joined(flat)

    def place(self, name: str, uid: str) -> Place:
        queue, stopping = self._keys.series_queue(name), self._keys.series_stopping(name)
        reads = [("ZRANK", queue, uid), ("ZRANGE", queue, 0, 0), ("EXISTS", stopping)]
        ahead, first, is_stopping = self._database.pipeline(reads)
        return Place(ahead or 0, first[0] if first else None, bool(is_stopping))

    def replaced(self, name: str) -> list[Joined]:
        """The next few replaced runs to cancel. They include the first, whose cancel a failover may have lost."""
        replaced, cancelled = self._database.command("HMGET", self._keys.series(name), "replaced", "cancelled")
        queue = self._keys.series_queue(name)
        if not replaced or not (first := self._runs_in(queue, 0, replaced, 1)):
            return []
        return first + self._runs_in(queue, max(first[0].number, int(cancelled or 0)), replaced, _AT_A_TIME)

    def give_turn(self, name: str, cancelled: int | None) -> None:
        """`cancelled` is the number of the last replaced run that the caller has cancelled."""
        self._database.script("give_turn", series=name, cancelled=cancelled)

    def delete(self, name: str, *, force: bool, audit_entry: str) -> int:
        """Delete what the series carries. Returns the number of its latest run; the caller deletes those up to it."""
        self._remember(name)
        uid = self.uid(name)
        latest = self._database.script("delete_series", series=name, uid=uid, force=force, audit_entry=audit_entry)
        if latest is None:
            raise RunConflict(f"the series {name!r} has a run that has not ended. Cancel that, or use force.")
        return int(latest)

    def expire(self, idle_seconds: float) -> bool:
        """Delete what a batch of series carry that have been idle for that long. Returns whether more may be due."""
        return bool(self._database.script("expire_series", idle_seconds=idle_seconds, most=_AT_A_TIME) == _AT_A_TIME)

    def _remember(self, name: str) -> None:
        if self._database.archive:
            self._database.archive.remember_series(name)

    def _runs_in(self, key: str, after: object, until: object, most: int) -> list[Joined]:
        return _joined(self._database.command(*_between(key, after, until, most)))


def _between(key: str, after: object, until: object, most: int) -> tuple[object, ...]:
    return "ZRANGE", key, f"({after}", until, "BYSCORE", "LIMIT", 0, most, "WITHSCORES"


def _joined(flat: list[str]) -> list[Joined]:
    return [Joined(uid, int(float(number))) for uid, number in zip(flat[::2], flat[1::2], strict=True)]
