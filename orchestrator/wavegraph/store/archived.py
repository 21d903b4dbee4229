"""The runs that have left Redis for the archive: how they are found, brought back and deleted.

One rule says where a run is. If Redis has its hash, it is there. Otherwise its row in the archive counts, unless its
uid is *unsettled*, which is a sorted set in Redis. So each move takes effect in one script, and a crash before or after
that leaves the run in exactly one place.

    to archive a run   make it unsettled, write its row, then take it out of Redis and settle it
    to restore it      put it in Redis and make it unsettled; a coordinator removes its row and settles it
    to delete it       make it unsettled, remove its row, then settle it

An unsettled run's score is a *claim*: the time until which coordinators leave it to whoever set that score. A writer
checks its claim while it holds the archive's lock, and again when it settles, so one that has stalled does no harm.

An archived run's entry in `ids` is a *tombstone*, which has what a repeated submit is compared with.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, product
from typing import TYPE_CHECKING, Any, get_args

from cachetools import LRUCache

from wavegraph.archive.rows import Contents, Head, Moment
from wavegraph.exceptions import ArchiveUnavailable, RedisUnavailable, RunConflict
from wavegraph.extras import needing
from wavegraph.model.rows import Status
from wavegraph.store.database import Database
from wavegraph.store.parts import batches

if TYPE_CHECKING:
    from wavegraph.archive.connection import Archive
    from wavegraph.archive.finding import Search
    from wavegraph.archive.tables import Tables

CLAIM_SECONDS = 30
GRACE_SECONDS = 5
"""For how long a restored run keeps its row, for the readers that have just missed it in Redis."""

RUNS_IN_A_SCRIPT = 200

_CACHED_BYTES = 32 * 2**20
_COST_OF_AN_ITEM = 4
_COST_OF_A_BLOB = 25
_BYTES_A_UNIT = 160


class ArchivedRuns:
    def __init__(self, database: Database, url: str) -> None:
        """`database` reads Redis alone. Nothing is imported or connected until the archive is needed."""
        self._database = database
        self._keys = database.keys
        self._url = url
        self._cache: LRUCache[tuple[str, str], Contents] = LRUCache(_CACHED_BYTES, _size_in_cache)
        self._cache_lock = threading.Lock()

    @cached_property
    def archive(self) -> Archive:
        with needing("archive"):
            from wavegraph.archive.connection import Archive
        return Archive(self._url, self._database.endpoint.prefix)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[Tables]:
        """Raises if the cluster's runs have gone to another archive, from which they would seem to be missing."""
        expected = self._database.command("HGET", self._keys.archive(), "identity")
        with self.archive.transaction(writes=writes) as tables:
            if expected not in (None, tables.identity):
                raise ArchiveUnavailable(
                    f"the archive at {self.archive.shown} is not the one that this cluster's runs have gone to. "
                    "Give every process the same WAVEGRAPH_ARCHIVE."
                )
            yield tables

    @contextmanager
    def search(self, moment: Sequence[Any]) -> Iterator[Search]:
        """`moment` is what a script has returned beside its own findings."""
        with self.transaction() as tables:
            yield tables.at(Moment(float(moment[0]), moment[1]))

    def close(self) -> None:
        if "archive" in vars(self):
            self.archive.close()

    def locate(self, uids: Collection[str]) -> dict[str, Head] | None:
        """Those of these runs that are archived. `None` if one of them is in Redis after all."""
        places = self._database.script("archive_locate", uids=uids)
        if "redis" in places:
            return None
        if not (wanted := [uid for uid, place in zip(uids, places, strict=True) if place == "archive"]):
            return {}
        try:
            with self.transaction() as tables:
                return {head.uid: head for head in tables.heads(wanted)}
        except ArchiveUnavailable as error:
            raise ArchiveUnavailable(f"the run is archived, unless it has been deleted, and {error}") from None

    def contents(self, head: Head) -> Contents | None:
        """`None` if the run has moved since `head` was read."""
        with self._cache_lock:
            found = self._cache.get((head.uid, head.stamp))
        if found is None:
            with self.transaction() as tables:
                found = tables.contents(head)
            if found:
                with self._cache_lock:
                    self._cache[head.uid, head.stamp] = found
        return found

    def is_remembered(self) -> bool:
        """Whether every archived run has its tombstone. After Redis has been emptied, coordinators put them back."""
        return bool(self._database.command("HGET", self._keys.archive(), "remembered") == "all")

    def forgotten_uid(self, run_id: str) -> str | None:
        """The uid of an archived run whose id Redis does not know."""
        if self.is_remembered():
            return None
        with self.transaction() as tables:
            uids = [head.uid for head in tables.with_id(run_id)]
        places = self._database.script("archive_locate", uids=uids)
        return next((uid for uid, place in zip(uids, places, strict=True) if place != "nowhere"), None)

    def remember_id(self, run_id: str) -> None:
        """Put back the tombstone of the archived run with this id now, if there is one."""
        with self.transaction() as tables:
            heads = tables.with_id(run_id)
        if not heads:
            return
        if series := heads[0].fields.get("series"):  # Its series would otherwise take this run for its latest.
            self.remember_series(series)
        with self.transaction(writes=True) as tables:
            self.remember(tables, tables.with_id(run_id))

    def remember_series(self, series: str) -> None:
        """If Redis has been emptied, put back the tombstones of one series now, and with them its hash."""
        if self._database.command("HEXISTS", self._keys.series(series), "latest") or self.is_remembered():
            return
        with self.transaction(writes=True) as tables:
            before = None
            while heads := tables.newest(before, RUNS_IN_A_SCRIPT, series):
                self.remember(tables, heads)
                before = int(heads[-1].fields["number"])

    def remember(self, tables: Tables, heads: Sequence[Head], progress: Sequence[str | None] = (None, None)) -> None:
        """The caller holds the archive's lock, so that none of these is deleted meanwhile."""
        self._hold_blobs(tables, heads)
        runs = [(head.uid, head.fields) for head in heads]
        self._database.script("archive_remember", runs=runs, before=progress[0], after=progress[1])

    def keeps_blob(self, blob_id: str) -> bool:
        """Whether a row refers to a blob that has no holder, as after Redis went back to a backup. It is held again."""
        with self.transaction() as tables:
            if not tables.referring_to(blob_id):
                return False
        with self.transaction(writes=True) as tables:
            self._hold_blobs(tables, tables.referring_to(blob_id))
        return True

    def last_number(self) -> int:
        with self.transaction() as tables:
            return tables.last_number()

    def key_uses(self) -> Counter[str]:
        with self.transaction() as tables:
            return tables.key_uses()

    def graphs(self) -> list[str]:
        with self.transaction() as tables:
            return list(tables.graphs())

    def topology(self, version: str) -> str | None:
        with self.transaction() as tables:
            return tables.topology(version)

    def revive(self, graph: str, version: str) -> None:
        """Make sure that the catalog has a version which a new run is about to start on."""
        if topology := self._database.command("HGET", self._keys.topologies(), version) or self.topology(version):
            self._database.script("archive_revive", graph=graph, version=version, topology=topology, is_current=False)

    def totals(self, graphs: Collection[str]) -> dict[tuple[str, str], int]:
        """The number of runs in both places, by graph and status, for these graphs and all that have archived runs."""
        kinds = list(product(graphs, get_args(Status)))
        indexes = [self._keys.index(status, graph) for graph, status in kinds]
        sizes, moment = self._database.script("archive_count", indexes=indexes)
        with self.search(moment) as search:
            totals = search.totals() + Counter(dict(zip(kinds, sizes, strict=True)))
        names = sorted({*graphs, *(graph for graph, _ in totals)})
        return {kind: totals[kind] for kind in product(names, get_args(Status))}

    def restore(self, uid: str) -> None:
        """Bring a run back, unless it is gone. The children that it may retry come first, so that it finds them."""
        with self.transaction(writes=True) as tables:
            family = tables.heads([uid])
            for head in family:
                family += tables.called_by(head.uid)
            self._hold_blobs(tables, family)
            for head in reversed(family):
                self._restore(tables, head)

    def delete(self, uid: str, audit_entry: str | None, expected: str | None) -> str:
        """Returns what `lua/delete.lua` would, or "restored" if the run is in Redis after all."""
        with self.transaction(writes=True) as tables:
            if not (heads := tables.heads([uid])):
                return "restored" if self._database.script("archive_locate", uids=[uid]) == ["redis"] else "deleted"
            status, changed = heads[0].fields["status"], heads[0].fields["changed"]
            if expected not in (None, f"{status} {changed}"):
                return status
            claim, forgotten = self.forget(tables, heads, audit_entry)
        self.settle(claim, {}, forgotten)
        return "deleted" if forgotten else "restored"

    def forget(self, tables: Tables, heads: Sequence[Head], audit_entry: str | None = None) -> tuple[str, list[str]]:
        """Delete those of these runs that are not in Redis. The caller commits, and then settles what is returned."""
        self._hold_blobs(tables, heads)
        runs = {head.uid: head.fields for head in heads}
        claim, uids = self._database.script(
            "archive_forget", runs=runs, claim_seconds=CLAIM_SECONDS, audit_entry=audit_entry
        )
        tables.remove(uids)
        return claim, uids

    def settle(self, claim: str, written: dict[str, str], removed: Collection[str]) -> None:
        self._database.script("archive_settle", claim=claim, written=written, removed=removed)

    def _hold_blobs(self, tables: Tables, heads: Sequence[Head]) -> None:
        for uid in (head.uid for head in heads if "blobs" in head.fields):
            for batch in batches(tables.blobs(uid).items(), lambda _: _COST_OF_A_BLOB):
                self._database.script("archive_hold_blobs", uid=uid, claims=dict(batch))

    def _restore(self, tables: Tables, head: Head) -> None:
        [place] = self._database.script("archive_locate", uids=[head.uid])
        contents = tables.contents(head) if place == "archive" else None
        # The values that were carried to it are now its own, since its series may no longer have them.
        fields = {name: text for name, text in head.fields.items() if name != "store"}
        reply = self._database.script(
            "archive_restore",
            uid=head.uid,
            run=fields,
            staged=self._stage(head.uid, contents) if contents else [],
            topology=tables.topology(fields["version"]),
            grace_seconds=GRACE_SECONDS,
        )
        if reply == "taken":
            raise RunConflict(
                f"the archived run {fields['id']!r} cannot come back, because a later run has its id. Fork it instead."
            )
        if reply == "lost":
            problem = "lost part of the run while it was being restored, in a failover or for lack of memory"
            raise RedisUnavailable(f"Redis at {self._database.endpoint.shown} {problem}. Try again.")

    def _stage(self, uid: str, contents: Contents) -> list[tuple[str, str, int]]:
        """Store all but the fields that make it a run. Returns each key, the command that gives its size, and that."""
        hashes = contents.hashes | {"run": {name: text for name, text in contents.hashes["run"].items() if "/" in name}}
        keys: list[tuple[str, str, str, Sequence[tuple[str, ...]]]] = [
            *((name, "HSET", "HLEN", list(fields.items())) for name, fields in hashes.items()),
            *((name, "RPUSH", "LLEN", [(each,) for each in items]) for name, items in contents.lists.items()),
            ("requests", "SADD", "SCARD", [(each,) for each in contents.requests]),
            ("children", "ZADD", "ZCARD", [(number, wait) for wait, number in contents.children.items()]),
        ]
        staged = []
        for name, command, measure, items in keys:
            key, offset = getattr(self._keys, name)(uid), 0
            for batch in batches(items, lambda item: _COST_OF_AN_ITEM + sum(map(len, item)) / _BYTES_A_UNIT):
                words = list(chain.from_iterable(batch))
                self._database.script("archive_stage", uid=uid, key=key, command=command, offset=offset, words=words)
                offset += len(batch)
            staged.append((key, measure, len(items)))
        return staged


def _size_in_cache(contents: Contents) -> int:
    """A run that is larger than the cache replaces all others, since its events are read a few at a time."""
    return min(contents.size, _CACHED_BYTES)
