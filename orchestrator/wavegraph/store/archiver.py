"""What coordinators do for the archive: move runs to it, expire them, and put back what an emptied Redis has lost.

`store/archived.py` has the rules. Any number of coordinators may do all this at once.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from wavegraph.archive.rows import Failure, Head, NewRow, Override, Packer
from wavegraph.exceptions import DamagedRecord, UnknownGraph
from wavegraph.model.outbox import Link
from wavegraph.model.rows import ENDED
from wavegraph.model.topology import TOPOLOGY
from wavegraph.settings import Settings
from wavegraph.store.archived import CLAIM_SECONDS, RUNS_IN_A_SCRIPT, ArchivedRuns
from wavegraph.store.blobs import BlobIndex
from wavegraph.store.calls import Call
from wavegraph.store.catalog import Catalog
from wavegraph.store.causes import cause_in
from wavegraph.store.ciphers import keys_among, require_keys
from wavegraph.store.database import Database
from wavegraph.store.finding import Finder
from wavegraph.store.labels import labels_of
from wavegraph.store.records import next_page_size
from wavegraph.values.encryption import MissingKey, key_ids_in

if TYPE_CHECKING:
    from wavegraph.archive.tables import Tables

logger = logging.getLogger("wavegraph")

_RUNS_IN_A_MOVE = 50
_EXPIRY_SECONDS = 3  # Each look costs a few queries for each graph, which would slow the moving of a backlog.
_BYTES_IN_A_TRANSACTION = 16 * 2**20
_LARGEST_RUN = 500 * 10**6
"""Packed. Postgres and SQLite both refuse a value of 1 GB."""


class _Claimed(NamedTuple):
    uid: str
    stamp: str
    status: str
    number: str
    has_children: int


class Archiver:
    def __init__(self, database: Database, archived: ArchivedRuns, settings: Settings) -> None:
        self._database = database
        self._keys = database.keys
        self._archived = archived
        self._catalog = Catalog(database)
        self._after = settings.archive_after_seconds
        self._retention = settings.archive_retention_seconds
        self._next_expiry = 0.0

    def work(self) -> bool:
        """Do a batch of each job, if the archive answers. Returns whether more is due."""
        with self._archived.transaction() as tables:
            identity, last_number = tables.identity, tables.last_number()
        remembered = self._report(identity=identity, last_number=last_number, problem=None)
        if remembered is None:  # Another coordinator has just given the cluster another archive.
            return False
        return self.move() | (remembered != "all" and self._remember(remembered)) | self.expire()

    def report(self, problem: str) -> None:
        """Record why `work` has failed, for `doctor`."""
        self._report(identity=None, last_number=None, problem=problem)

    def move(self) -> bool:
        time, claim, has_more, to_write, to_remove = self._database.script(
            "archive_claim", after=self._after, claim_seconds=CLAIM_SECONDS, most=_RUNS_IN_A_MOVE
        )
        rows: list[NewRow] = []
        for run, row in self._read([_Claimed(*each) for each in to_write]):
            if row is None:
                to_remove.append(run.uid)
                continue
            rows.append(row)
            if sum(len(each.packed) for each in rows) > _BYTES_IN_A_TRANSACTION:
                self._store(claim, float(time), rows, [])
                rows = []
        if rows or to_remove:
            self._store(claim, float(time), rows, to_remove)
        return bool(has_more)

    def expire(self) -> bool:
        """A graph's current version has its retention, which so applies to the runs that are archived already."""
        now, has_more = self._database.now(), False
        if now < self._next_expiry:
            return False
        with self._archived.transaction() as tables:
            known = {graph: (version, tables.topology(version)) for graph, version in tables.graphs().items()}
            overrides = tables.overrides()
        for graph, last_seen in known.items():
            try:
                text = self._current_topology(graph, last_seen)
                declared = TOPOLOGY.load_stamped(text).archive_retention if text else None
            except DamagedRecord:  # Its retention cannot be read, perhaps because a newer release has published it.
                continue
            for first, last in self._expired_times(self._override(graph, overrides[graph], declared, now), now):
                has_more |= first <= last and self._expire(graph, (first, last))
        self._next_expiry = 0 if has_more else now + _EXPIRY_SECONDS
        return has_more

    def _override(self, graph: str, stored: Override, declared: float | None, now: float) -> Override:
        """Bring the stored override up to date with what the graph's current version declares."""
        if not (declared or stored.seconds):
            return stored
        override = Override(declared, None) if declared else Override(stored.seconds, stored.removed_at or now)
        if override != stored:
            with self._archived.transaction(writes=True) as tables:
                tables.put_override(graph, override)
        return override

    def _expired_times(self, override: Override, now: float) -> list[tuple[float, float]]:
        """The ranges of time in which a run must have ended to have expired.

        Removing an override shortens only the retention of later runs, since a rollback may do that by accident.
        """
        if not (override.seconds and override.removed_at):
            return [(0, now - (override.seconds or self._retention))]
        return [(0, now - max(override.seconds, self._retention)), (override.removed_at, now - self._retention)]

    def _current_topology(self, graph: str, last_seen: tuple[str, str | None]) -> str | None:
        """It is kept in the archive, for when Redis has been emptied."""
        try:
            version = self._catalog.current(graph).version
        except UnknownGraph:
            return last_seen[1]
        text: str | None = self._database.command("HGET", self._keys.topologies(), version)
        if text and (version, text) != last_seen:
            with self._archived.transaction(writes=True) as tables:
                tables.put_topology(version, text)
                tables.put_graph(graph, version)
        return text or last_seen[1]

    def _expire(self, graph: str, ended: tuple[float, float]) -> bool:
        with self._archived.transaction() as tables:  # Most looks find nothing, and need not wait for the lock.
            if not tables.expired(graph, ended, 1):
                return False
        with self._archived.transaction(writes=True) as tables:
            claim, uids = self._archived.forget(tables, tables.expired(graph, ended, RUNS_IN_A_SCRIPT))
        self._archived.settle(claim, {}, uids)
        return len(uids) == RUNS_IN_A_SCRIPT

    def _remember(self, progress: str) -> bool:
        """`progress` is "none", or the number of the last run whose tombstone has been put back."""
        with self._archived.transaction(writes=True) as tables:
            for graph, version in tables.graphs().items() if progress == "none" else ():
                if text := tables.topology(version):
                    self._database.script(
                        "archive_revive", graph=graph, version=version, topology=text, is_current=True
                    )
            heads = tables.newest(None if progress == "none" else int(progress), RUNS_IN_A_SCRIPT)
            has_more = len(heads) == RUNS_IN_A_SCRIPT
            self._archived.remember(tables, heads, (progress, heads[-1].fields["number"] if has_more else "all"))
        return has_more

    def _read(self, claimed: Sequence[_Claimed]) -> Iterator[tuple[_Claimed, NewRow | None]]:
        """Each run with its row, or with `None` if it has to stay in Redis for now."""
        for run in claimed:
            if run.status == "failed":
                with suppress(MissingKey):  # `_row` finds that too.
                    Finder(self._database).note_cause(int(run.number))
        first_pages = [Call("archive_read", {"uid": run.uid, "part": 1, "cursor": "0"}) for run in claimed]
        for run, page in zip(claimed, self._database.batch(first_pages) if claimed else [], strict=True):
            try:
                yield run, None if run.has_children and self._has_live_child(run.uid) else self._row(run, page)
            except DamagedRecord as error:
                logger.warning("the run with the uid %s cannot be archived, and stays in Redis: %s", run.uid, error)
                yield run, None

    def _row(self, run: _Claimed, page: Any) -> NewRow | None:
        if isinstance(page, Exception):
            raise page
        packer, fields, key_ids = Packer(), dict[str, str](), set[str]()
        while True:
            text, head, events, following = page
            packer.add(text)
            fields |= json.loads(head)
            key_ids |= key_ids_in(text)
            if not following:
                break
            page = self._database.script("archive_read", uid=run.uid, part=following[0], cursor=following[1])
        if not run.stamp.startswith(f"{fields.get('revision')} {fields.get('changed')} "):
            return None  # It has been retried or deleted.
        require_keys(fields.get("features"))
        if len(packed := packer.finish()) > _LARGEST_RUN:
            raise DamagedRecord(f"it has {len(packed):,} bytes when compressed, and the limit is {_LARGEST_RUN:,}")
        failure = None
        if run.status == "failed" and "cause" in fields:
            _, group, text = fields["cause"].split(" ", 2)
            failure = Failure(group, *cause_in(text, group)[:2])
        blobs = self._blobs(run.uid) if "blobs" in fields else {}
        labels, key_ids = labels_of(fields.get("labels")), key_ids.union(keys_among(fields.get("features")))
        return NewRow(Head(run.uid, fields, events, run.stamp), labels, failure, blobs, key_ids, packed)

    def _blobs(self, uid: str) -> dict[str, str]:
        ids = list(BlobIndex(self._database).held_by(f"run {uid}"))
        claims = self._database.pipeline(("HGET", self._keys.blob_claims(), each) for each in ids)
        return {each: (claim or "").removeprefix("?") for each, claim in zip(ids, claims, strict=True)}

    def _has_live_child(self, uid: str) -> bool:
        """Whether a child that it has called has yet to end. Cancelling that child takes the parent's record."""
        key, first = self._keys.children(uid), 0
        while waits := self._database.command("ZRANGE", key, first, first + RUNS_IN_A_SCRIPT - 1):
            reads = (("HMGET", self._keys.run(Link(uid, wait).child), "status", "caller") for wait in waits)
            if any(caller and status not in ENDED for status, caller in self._database.pipeline(reads)):
                return True
            first += len(waits)
        return False

    def _store(self, claim: str, time: float, rows: list[NewRow], to_remove: list[str]) -> None:
        with self._archived.transaction(writes=True) as tables:
            uids = [*(each.head.uid for each in rows), *to_remove]
            claims = self._database.command("ZMSCORE", self._keys.unsettled(), *uids)
            ours = {uid for uid, found in zip(uids, claims, strict=True) if found and float(found) == float(claim)}
            rows, to_remove = [each for each in rows if each.head.uid in ours], [*ours.intersection(to_remove)]
            tables.remove(to_remove)
            self._store_shared(tables, [each.head.fields for each in rows])
            tables.put(rows, time)
        self._archived.settle(claim, {each.head.uid: each.head.stamp for each in rows}, to_remove)

    def _store_shared(self, tables: Tables, runs: list[dict[str, str]]) -> None:
        """Copy what these runs share with others: their topologies, and the values that were carried to them."""
        graphs = tables.graphs()
        for graph, version in {(run["graph"], run["version"]) for run in runs}:
            if text := self._database.command("HGET", self._keys.topologies(), version):
                tables.put_topology(version, text)
            if graph not in graphs:
                tables.put_graph(graph, version)
        for store in {run["store"] for run in runs if "store" in run}:
            key, count = self._keys.carried_values(store), 2
            lacking = list(set(self._database.command("HKEYS", key)) - tables.carried_refs(store))
            while refs := lacking[:count]:
                texts = self._database.command("HMGET", key, *refs)
                tables.add_carried(store, {ref: text for ref, text in zip(refs, texts, strict=True) if text})
                lacking, count = lacking[count:], next_page_size(count, texts)

    def _report(self, **findings: object) -> str | None:
        remembered: str | None = self._database.script("archive_report", after=self._after, **findings)
        return remembered
