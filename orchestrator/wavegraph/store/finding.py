"""Lists, counts and groups the runs that match a filter, in bounded steps of `lua/find.lua`.

A step covers a range of run numbers in Redis, and then the same range in the archive.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from itertools import product
from typing import Any, Literal, NamedTuple

from wavegraph.exceptions import DamagedRecord, UnknownRun
from wavegraph.model.filters import RunFilter
from wavegraph.model.rows import Status
from wavegraph.store.causes import cause_field, cause_in
from wavegraph.store.ciphers import RunCipher
from wavegraph.store.database import Database, lacks_archive
from wavegraph.store.labels import label_digests
from wavegraph.store.runs import Runs, moment
from wavegraph.values.causes import Cause, cause_of
from wavegraph.values.encryption import MissingKey

EXAMINED_FOR_A_PAGE = 20_000
"""A page ends after so many runs have been examined, however few have matched."""

_EXAMINED_IN_A_STEP = 1_000
_ABOVE_ALL_NUMBERS = 10**15 - 1


@dataclass(frozen=True)
class FailureGroup:
    """The failed runs of one graph that have the same node and type of error as their cause."""

    id: str
    """For the filter `failure`. It depends only on `graph`, `node` and `error`."""
    graph: str
    node: str
    """As 'subgraph/node'. It is empty if the run failed as a whole, as at its deadline."""
    error: str
    """An exception's class name, or the option whose limit was reached, such as `deadline`."""
    count: int
    first: datetime
    last: datetime
    """When the first and the last of these runs failed."""
    example: str
    """The id of the last."""
    message: str
    """The error of the last."""


class Match(NamedTuple):
    """A run that matches a filter. It goes on matching while `status` and `changed` stay as they are."""

    uid: str
    number: int
    status: Status
    changed: str


class _Step(NamedTuple):
    found: Any
    examined: int
    last: int | None
    """The last number that was examined, or `None` if no run is left."""


class Finder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def page(self, wanted: RunFilter, limit: int, before: int | None) -> tuple[list[str], int | None]:
        """The uids of one page, newest first, and where the next starts.

        The run whose whole id is searched for comes first, since it may be older than all that one page examines.
        """
        exact = self._with_whole_id(wanted)
        found = [exact._replace(number=_ABOVE_ALL_NUMBERS)] if exact and before is None else []
        examined = 0
        for step in self._steps(wanted, "runs", before, first_size=limit + 1):
            found += (each for each in map(Match._make, step.found) if not exact or each.uid != exact.uid)
            examined += step.examined
            if found[limit:] or examined >= EXAMINED_FOR_A_PAGE:
                break
        return [each.uid for each in found[:limit]], found[limit - 1].number if found[limit:] else step.last

    def count(self, wanted: RunFilter) -> int:
        return sum(step.found for step in self._steps(wanted, "count"))

    def groups(self, wanted: RunFilter) -> list[FailureGroup]:
        """The groups of the failed runs that match, largest first."""
        groups: dict[str, FailureGroup] = {}
        for step in self._steps(wanted, "groups"):
            for group_id, graph, count, first, last, example, text in step.found:
                node, error, message = cause_in(text, group_id)
                times = moment(float(first)), moment(float(last))
                group = FailureGroup(group_id, graph, node, error, count, *times, example, message)
                groups[group_id] = _merged(groups[group_id], group) if group_id in groups else group
        return sorted(groups.values(), key=lambda group: (-group.count, group.graph, group.node, group.error))

    def oldest(self, wanted: RunFilter, after: int, most: int) -> tuple[list[Match], int | None]:
        """Examine up to `most` runs whose number is above `after`. Also returns the last number, if more are left."""
        step = self._step(wanted, "runs", after + 1, _ABOVE_ALL_NUMBERS, most, oldest_first=True)
        return [*map(Match._make, step.found)], step.last

    def match(self, wanted: RunFilter, number: int) -> Match | None:
        """The run with that number, if it matches."""
        return next(map(Match._make, self._step(wanted, "runs", number, number, 1).found), None)

    def note_cause(self, number: int) -> None:
        """Make sure that the failed run with that number has its cause in its hash."""
        self._step_in_redis(RunFilter(statuses=("failed",)), "groups", number, number, 1, oldest_first=False)

    def _with_whole_id(self, wanted: RunFilter) -> Match | None:
        for uid in Runs(self._database).uids([wanted.search] if wanted.search else []):
            number = self._database.command("ZSCORE", self._keys.index("", ""), uid)
            if not number and self._database.archive and wanted.may_be_archived:
                number = self._database.command("HGET", self._keys.run(uid), "number")
            return self.match(wanted, int(number)) if number else None
        return None

    def _steps(
        self,
        wanted: RunFilter,
        gives: Literal["runs", "count", "groups"],
        before: int | None = None,
        first_size: int = _EXAMINED_IN_A_STEP,
    ) -> Iterator[_Step]:
        """Go through the runs whose number is below `before`, newest first. There is always one step."""
        step = self._step(wanted, gives, 0, (_ABOVE_ALL_NUMBERS if before is None else before) - 1, first_size)
        yield step
        while step.last is not None:
            yield (step := self._step(wanted, gives, 0, step.last - 1, _EXAMINED_IN_A_STEP))

    def _step(
        self, wanted: RunFilter, gives: str, lowest: int, highest: int, most: int, *, oldest_first: bool = False
    ) -> _Step:
        if wanted.failure or gives == "groups":
            wanted = replace(wanted, statuses=("failed",) if "failed" in _or_any(wanted.statuses, "failed") else ())
        highest = highest if wanted.last_number is None else min(highest, wanted.last_number)
        step, has_archive, then = self._step_in_redis(wanted, gives, lowest, highest, most, oldest_first=oldest_first)
        if not wanted.may_be_archived or not (has_archive or self._database.archive):
            return step
        if not self._database.archive:
            raise lacks_archive("runs that match may be archived")
        if step.last is not None:
            lowest, highest = (lowest, step.last) if oldest_first else (step.last, highest)
        with self._database.archive.search(then) as search:
            if gives != "runs":
                more = (search.count if gives == "count" else search.groups)(wanted, lowest, highest)
                return step._replace(found=step.found + more)
            archived = search.runs(wanted, lowest, highest, most + 1, oldest_first=oldest_first)
        found = sorted([*step.found, *archived], key=lambda run: run[1], reverse=not oldest_first)
        return _Step(found[:most], step.examined + len(archived), found[most - 1][1] if found[most:] else step.last)

    def _step_in_redis(
        self, wanted: RunFilter, gives: str, lowest: int, highest: int, most: int, *, oldest_first: bool
    ) -> tuple[_Step, bool, list[Any]]:
        """Also returns whether the cluster has an archive, and the moment at which to search that."""
        kinds = product(_or_any(wanted.statuses), _or_any(wanted.graphs))
        in_series = [] if wanted.series is None else [self._keys.series_runs(wanted.series)]
        parameters = {
            "filter": {name: value for name, value in asdict(wanted).items() if value is not None},
            "any_of": [self._keys.index(status, graph) for status, graph in dict.fromkeys(kinds)],
            "all_of": [*map(self._keys.labelled, label_digests(wanted.labels)), *in_series],
            "lowest": lowest,
            "highest": highest,
        }
        while True:
            last, examined, unknown, found, has_archive, then = self._database.script(
                "find", **parameters, oldest_first=oldest_first, most=most, gives=gives
            )
            if not unknown:
                return _Step(found, examined, last), bool(has_archive), then
            for uid, graph, stamp, fault in unknown:
                cipher = RunCipher.of(self._database, uid)
                cause = cause_field(stamp, graph, self._cause(cipher, fault), cipher.key_id)
                self._database.script("set_cause", uid=uid, cause=cause)

    def _cause(self, cipher: RunCipher, fault: str | None) -> Cause:
        try:
            if (fault := cipher.decrypt_fault(fault)) is None:
                return cause_of(Runs(self._database).glance(cipher.uid).record)
        except MissingKey:  # That is not why the run failed, and must not be stored as if it were.
            raise
        except (DamagedRecord, UnknownRun) as error:
            fault = str(error)
        return Cause("", DamagedRecord.__name__, fault)


def _or_any(names: tuple[str, ...] | None, any_name: str = "") -> tuple[str, ...]:
    return (any_name,) if names is None else names


def _merged(one: FailureGroup, other: FailureGroup) -> FailureGroup:
    latest = max(one, other, key=lambda group: group.last)
    return replace(latest, count=one.count + other.count, first=min(one.first, other.first))
