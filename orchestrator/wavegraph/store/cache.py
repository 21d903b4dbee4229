"""The cache of nodes' outputs. A claim looks an entry up: see `lua/lib/cached_tasks.lua`."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.model.caching import ENTRY_OVERHEAD_BYTES, CacheUse
from wavegraph.model.requests import Requester
from wavegraph.settings import bounds
from wavegraph.store.audit import entry_for
from wavegraph.store.batcher import Batcher
from wavegraph.store.database import Database
from wavegraph.store.leases import Lease
from wavegraph.values.blobs import blobs_in
from wavegraph.values.cache_keys import prefix_of, prefixes_of
from wavegraph.values.encryption import decrypt, encrypt

logger = logging.getLogger("wavegraph")


class CacheSize(NamedTuple):
    entries: int
    bytes: int


class CacheStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def clear(self, graph: str, node: str | None, requester: Requester) -> int:
        """Drop the entries of a graph, or of one of its nodes or subgraphs. Returns how many there were."""
        entry, total, has_more = entry_for(requester, graph=graph, node=node), 0, True
        while has_more:
            dropped, has_more = self._database.script("cache_clear", start=prefix_of(graph, node), entry=entry)
            total += dropped
        return total

    def expire(self, _: None) -> None:
        """The handler of the outbox's message that an entry has expired."""
        self._database.script("cache_expire")

    def size(self) -> CacheSize:
        keys = self._database.keys
        entries, size = self._database.pipeline([("ZCARD", keys.cache_names()), ("HGET", keys.cache(), "bytes")])
        return CacheSize(entries, int(size or 0))


@dataclass
class LeasedEntry:
    """The `CacheEntry` of a task that a worker has claimed."""

    database: Database
    lease: Lease
    use: CacheUse
    batcher: Batcher

    def read(self) -> str | None:
        stored = self.batcher.blocking(partial(self._script, "cache_read")).result()
        if stored is None:  # The claim may have had a hit, and then the node has no permit to run.
            raise WavegraphError("the task was revoked, or given to another worker, before it had read the cache")
        if not stored:
            return None
        what = f"the cached output of {self.use.node!r}"
        return decrypt(stored, self._context, what, required=bool(self.use.key_id))

    def write(self, text: str) -> None:
        """A Redis that is full or away costs the entry, and not the node's output."""
        stored, most = encrypt(text, self._context, self.use.key_id), bounds().max_cache_bytes
        size = len(stored.encode()) + ENTRY_OVERHEAD_BYTES
        if size > most:
            logger.warning(
                "the output of %r is too large to cache: %s", self.use.node, bounds().passed("max_cache_bytes")
            )
            return
        entry = {"text": stored, "bytes": size, "begun": self.use.begun, "prefixes": prefixes_of(self.use.entry)}
        try:
            while self._script("cache_write", most_bytes=most, blobs=blobs_in(text), **entry) == "evict more":
                pass
        except RedisUnavailable as error:
            logger.warning("the output of %r is not cached: %s", self.use.node, error)

    @property
    def _context(self) -> str:
        return f"cache {self.use.entry}"

    def _script(self, name: str, **parameters: Any) -> Any:
        lease = self.lease
        return self.database.script(name, uid=lease.uid, task_id=lease.task_id, token=lease.token, **parameters)
