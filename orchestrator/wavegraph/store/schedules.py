"""Schedules in Redis. Every writer reads a row, changes it, and stores it only if nobody has written it meanwhile.

A firing stores the row in the script that submits its run. So a time fires once, whatever becomes of that run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, TypeVar
from uuid import uuid4

from wavegraph.engine import schedules as rules
from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import UnknownField, digest
from wavegraph.model.formats import NewerFormat, check_format
from wavegraph.model.requests import AuditAction
from wavegraph.model.rows import ENDED, Status
from wavegraph.model.schedules import DECLARATION, SCHEDULE, Declared, ScheduleRow, ScheduleSpec, key_of
from wavegraph.store.database import Database
from wavegraph.values.blobs import blobs_in
from wavegraph.values.encryption import decrypt_stamped, encrypt_stamped, skipping_damage

T = TypeVar("T")

_SECONDS_ALONE = 1
_WATCHED = 500


@dataclass
class Stored:
    """A schedule at one revision."""

    key: str
    row: ScheduleRow | None
    """`None` if there is no such schedule. Setting it to `None` deletes the schedule."""
    revision: str
    declared: Declared | None
    """`None` if no live worker has the graph."""
    now: float
    unknown: Sequence[UnknownField] = field(default=(), repr=False)
    audit: tuple[AuditAction, str] | None = None
    """The action and the entry that the audit log gets, if the row is changed."""

    def change(self, look: float | None) -> dict[str, object]:
        """The row as `lua/lib/schedules.lua` takes it. `look` is when a coordinator is to look at it."""
        row = self.row
        assert row
        time = rules.next_time(row)
        return _deletion(row.graph, row.spec.name, self.revision) | {
            "revision": uuid4().hex,
            "row": encrypt_stamped(SCHEDULE.dump(row, self.unknown), f"schedule {key_of(row.graph, row.spec.name)}"),
            "blobs": blobs_in(*row.spec.input.values()),
            "is_listed": not row.is_removed,
            "is_declared": row.rank is not None,
            "look": look is not None and f"{look:.6f}",
            "next": time is not None and str(time),
        }


class Listed(NamedTuple):
    """A schedule, and how its runs have ended. `set_status` in `lua/lib/runs.lua` records that."""

    row: ScheduleRow
    ended_run: str | None
    status: Status | None
    ended: float | None
    failures: int


class ScheduleDeclaration(NamedTuple):
    """The schedules that a worker's code declares for one graph, which may be none."""

    graph: str
    version: str
    specs: Sequence[ScheduleSpec]

    @property
    def text(self) -> str:
        return encrypt_stamped(DECLARATION.dump(sorted(self.specs, key=lambda spec: spec.name)), "declaration")

    @property
    def id(self) -> str:
        return digest(self.version, self.text)


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys
        self._specs = lru_cache(maxsize=256)(self._specs_uncached)

    def take(self) -> str | None:
        """The key of the schedule that has been due for longest."""
        key: str | None = self._database.script("take_schedule", seconds_alone=_SECONDS_ALONE)
        return key

    def read(self, key: str, graph: str | None = None) -> Stored:
        now, text, revision, live = self._database.script("read_schedule", schedule=key, graph=graph)
        declared = None
        if live:
            declaration, version_appeared, appeared = live[0]
            declared = Declared(self._specs(declaration), (float(version_appeared), float(appeared)), len(live) > 1)
        row, unknown = _load(key, text) if text else (None, ())
        return Stored(key, row, revision or "", declared, float(now), unknown)

    def save(self, change: dict[str, object], audit: tuple[AuditAction, str] | None = None) -> bool:
        """Returns False if someone else has written the schedule since it was read."""
        action, entry = audit or (None, None)
        plain = self._database.plain_client()
        return bool(
            self._database.script("save_schedule", change=change, action=action, entry=entry, plain_client=plain)
        )

    def update(self, graph: str, name: str, edit: Callable[[Stored], T]) -> T:
        """Call `edit` on the schedule and store the result. If someone else writes first, it is called again."""
        while True:
            with self._database.replicated():  # An edit that finds nothing to do relies on what it has read.
                stored = self.read(key_of(graph, name), graph)
            before = deepcopy(stored.row)
            result = edit(stored)
            if stored.row == before:
                return result
            change = stored.change(stored.now) if stored.row else _deletion(graph, name, stored.revision)
            if self.save(change, stored.audit):
                return result

    def is_damaged(self, graph: str, name: str) -> bool:
        """Whether it has a row that no release can read."""
        try:
            self.named(name, [graph])
        except DamagedRecord as error:
            return not isinstance(error, NewerFormat)
        return False

    def delete_damaged(self, graph: str, name: str, audit: tuple[AuditAction, str]) -> None:
        """Delete a schedule without reading its row."""
        revision = self._database.command("HGET", self._keys.schedule(key_of(graph, name)), "revision")
        self.save(_deletion(graph, name, revision or ""), audit)

    def declare(self, declaration: ScheduleDeclaration, grace: float) -> None:
        """Store a worker's declaration, and conform the graph's schedules to whichever one is now in force."""
        graph, own = declaration.graph, {spec.name: spec for spec in declaration.specs}
        known = self._database.script(
            "declare", graph=graph, version=declaration.version, id=declaration.id, declaration=declaration.text
        )

        def conform(name: str, stored: Stored) -> None:
            if stored.declared and not stored.row and name in own:
                # If a newer declaration lacks the schedule, it stays removed. Coordinators then watch for a rollback.
                stored.row = ScheduleRow(graph, own[name], int(stored.now), rank=(0, 0), is_removed=True)
            if stored.declared and stored.row:
                rules.conform(stored.row, stored.declared, stored.now, grace)

        for name in sorted({*own, *known}):
            with suppress(DamagedRecord):  # Coordinators log it, and it must not keep a worker from serving.
                self.update(graph, name, partial(conform, name))

    def unended(self, uids: list[str]) -> list[str]:
        """Those of the runs that are running or paused."""
        reads = [("HGET", self._keys.run(uid), "status") for uid in uids]
        statuses = self._database.pipeline(reads, despite_damage=True) if uids else []
        return [uid for uid, status in zip(uids, statuses, strict=True) if status and status not in ENDED]

    def named(self, name: str, graphs: Iterable[str]) -> list[Listed]:
        """The schedules of these graphs that have the name."""
        return [_listed(*found) for found in self._fields(key_of(graph, name) for graph in graphs)]

    def page(self, graphs: Collection[str] | None, limit: int, after: int | None) -> tuple[list[Listed], int | None]:
        """One page of the schedules of these graphs or of all, oldest first, and where the next page starts."""
        database, start = self._database, f"({after or 0}"
        reads = (
            partial(
                database.redis.zrangebyscore, self._keys.schedules(graph), start, "+inf", 0, limit + 1, withscores=True
            )
            for graph in ([""] if graphs is None else set(graphs))
        )
        found = sorted(chain.from_iterable(map(database.call, reads)), key=itemgetter(1))
        listed = self._readable((key for key, _ in found[:limit]), skipping_damage)
        return listed, int(found[limit - 1][1]) if found[limit:] else None

    def watched(self, now: float) -> list[Listed]:
        """The schedules that metrics report: a limited number each of the oldest, the late and the failing."""
        keys = self._keys
        indexes = [(keys.schedules(""), "+inf"), (keys.schedules_next(), now), (keys.schedules_failing(), "+inf")]
        found = self._database.pipeline(
            ("ZRANGEBYSCORE", index, "-inf", most, "LIMIT", 0, _WATCHED) for index, most in indexes
        )
        each_once = dict.fromkeys(key for members in found for key in members)
        return self._readable(each_once, partial(suppress, DamagedRecord))  # A missing key must not cost all metrics.

    def _readable(self, keys: Iterable[str], skipping: Callable[[], AbstractContextManager[None]]) -> list[Listed]:
        listed = []
        for found in self._fields(keys):
            with skipping():  # One schedule must not hide the others.
                listed.append(_listed(*found))
        return listed

    def _fields(self, keys: Iterable[str]) -> Iterator[tuple[str, dict[str, str]]]:
        keys = list(keys)
        found = self._database.pipeline((("HGETALL", self._keys.schedule(key)) for key in keys), despite_damage=True)
        return ((key, fields) for key, fields in zip(keys, found, strict=True) if fields and "row" in fields)

    def _specs_uncached(self, declaration: str) -> dict[str, ScheduleSpec]:
        text = self._database.command("HGET", self._keys.declarations(), declaration)
        text = decrypt_stamped(text or "", "declaration", "a graph's schedules")
        return {spec.name: spec for spec in DECLARATION.load_stamped(text)}


def _deletion(graph: str, name: str, revision: str) -> dict[str, object]:
    return {"key": key_of(graph, name), "graph": graph, "name": name, "read_revision": revision, "revision": ""}


def _load(key: str, stamped: str) -> tuple[ScheduleRow, Sequence[UnknownField]]:
    found, _, text = decrypt_stamped(stamped, f"schedule {key}", "a schedule").partition(" ")
    check_format(found, "a schedule")
    return SCHEDULE.load_keeping(text)


def _listed(key: str, fields: dict[str, str]) -> Listed:
    ended = float(fields["ended"]) if "ended" in fields else None
    status: Status | None = fields.get("status")  # type: ignore[assignment]
    return Listed(_load(key, fields["row"])[0], fields.get("run"), status, ended, int(fields.get("failures", 0)))
