"""A cache for values that never change."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

_OVERHEAD_BYTES = 500


class ByteCache(Generic[T]):
    """Keeps the most recently used values up to a number of bytes, and always the last one. It is thread-safe."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.clear()

    def clear(self) -> None:
        """Start again empty. A forked child must do so, because another thread may have held the lock."""
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(self._most_bytes, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            self._entries[key] = value, min(size + _OVERHEAD_BYTES, self._most_bytes)
