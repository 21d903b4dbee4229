"""The cache of the runs in one process. On a cluster, `store/lua/lib/cache.lua` has the same rules."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from wavegraph.model.caching import ENTRY_OVERHEAD_BYTES, CacheUse
from wavegraph.settings import bounds
from wavegraph.values.cache_keys import prefixes_of


@dataclass(frozen=True)
class _Stored:
    text: str
    begun: float
    stored: float
    ttl: float

    @property
    def size(self) -> int:
        return len(self.text.encode()) + ENTRY_OVERHEAD_BYTES


@dataclass(eq=False)
class LocalEntry:
    """A task's `CacheEntry`."""

    cache: LocalCache
    use: CacheUse
    clock: Callable[[], float]
    begun: float
    text: str | None

    def read(self) -> str | None:
        return self.text

    def write(self, text: str) -> None:
        self.cache.store(self, _Stored(text, self.begun, self.clock(), self.use.ttl))


class LocalCache:
    """Keeps the most recently used entries, and lets one task at a time compute each. It is thread-safe."""

    def __init__(self) -> None:
        self._entries: LRUCache[str, _Stored] | None = None
        self._cleared: dict[str, float] = {}
        """When each prefix was last cleared."""
        self.forget_tasks()

    def forget_tasks(self) -> None:
        """A forked child must do so, because the threads that were computing are not its own."""
        self._lock = threading.Lock()
        self._computing: dict[str, LocalEntry] = {}

    def open(self, use: CacheUse, clock: Callable[[], float]) -> LocalEntry | None:
        """A hit, or the right to compute the entry until `close`. `None` while another task has that right."""
        with self._lock:
            now, found = clock(), self._stored.get(use.entry)
            if found and found.begun >= use.not_before and now < found.stored + min(found.ttl, use.ttl):
                return LocalEntry(self, use, clock, now, found.text)
            self._stored.pop(use.entry, None)
            if use.entry in self._computing:
                return None
            entry = self._computing[use.entry] = LocalEntry(self, use, clock, use.begun or now, None)
            return entry

    def close(self, entry: LocalEntry) -> None:
        with self._lock:
            if self._computing.get(entry.use.entry) is entry:
                del self._computing[entry.use.entry]

    def store(self, entry: LocalEntry, stored: _Stored) -> None:
        name = entry.use.entry
        with self._lock:
            is_cleared = any(self._cleared.get(prefix, 0) > entry.begun for prefix in prefixes_of(name))
            if self._computing.get(name) is entry and not is_cleared and stored.size <= self._stored.maxsize:
                self._stored[name] = stored

    def clear(self, prefix: str, now: float) -> int:
        """Drop the entries whose names start so, and those that are being computed. Returns how many were stored."""
        with self._lock:
            self._cleared[prefix] = now
            names = [name for name in self._stored if name.startswith(prefix)]
            for name in names:
                del self._stored[name]
            return len(names)

    def reset(self) -> None:
        """Forget all entries and clears, and keep nothing of what is being computed."""
        with self._lock:
            self._entries, self._cleared, self._computing = None, {}, {}

    @property
    def _stored(self) -> LRUCache[str, _Stored]:
        """Made at first use, so that importing wavegraph reads no setting."""
        if self._entries is None:
            self._entries = LRUCache(bounds().max_cache_bytes, getsizeof=lambda stored: stored.size)
        return self._entries


PROCESS_CACHE = LocalCache()
os.register_at_fork(after_in_child=PROCESS_CACHE.forget_tasks)
