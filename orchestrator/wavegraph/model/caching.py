"""The cache of nodes' outputs: what a user declares, and what one task is told of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from wavegraph.exceptions import GraphError
from wavegraph.model.state import is_own_public

_LONGEST_TTL = 100 * 365 * 86_400

ENTRY_OVERHEAD_BYTES = 1_000
"""What an entry counts against the cache's size besides its text, for its name and its place in the indexes."""


@dataclass(frozen=True)
class Cache:
    """Reuse a node's output for `ttl` seconds, in any run in which `keys` have the same values.

    The node is given only those keys. Change `version` when its code would give another output.
    """

    keys: Sequence[str]
    ttl: float | timedelta = 86_400
    version: str = "1"

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise GraphError(f"this Cache cannot be used: {problem}")

    @property
    def spec(self) -> CacheSpec:
        """Caches that mean the same have one spec, and so give their graph one version."""
        return CacheSpec(tuple(sorted(set(self.keys))), float(self._seconds), self.version)

    @property
    def _seconds(self) -> float:
        return self.ttl.total_seconds() if isinstance(self.ttl, timedelta) else self.ttl

    def _problem(self) -> str | None:
        if not isinstance(self.keys, list | tuple | set | frozenset):
            return f"keys must be a list of the state's keys, not {self.keys!r}"
        for key in self.keys:
            if not (key and is_own_public(key)):
                return f"{key!r} is not one of your own public keys. A private key cannot be part of a cache's key"
        if type(self._seconds) not in (int, float) or not 0 < self._seconds <= _LONGEST_TTL:
            return f"ttl must be a positive number of seconds or a timedelta, up to 100 years, not {self.ttl!r}"
        if not (isinstance(self.version, str) and self.version.isprintable()):
            return f"version must be a printable string, not {self.version!r}"
        return None


@dataclass(frozen=True)
class CacheSpec:
    """A `Cache` as it is published."""

    keys: tuple[str, ...]
    ttl: float
    version: str


@dataclass(frozen=True, slots=True)
class CacheUse:
    """The entry that a task is to take its output from, or else to compute."""

    entry: str
    """Its name: `GRAPH/NODE/DIGEST`, with the enclosing subgraph nodes before `NODE`."""
    node: str
    """The node's full name."""
    ttl: float
    not_before: float = 0
    """An entry whose computation began before this time is dropped. That is how `refresh=` works."""
    begun: float | None = None
    """If the task replays a journal, when the start that began that journal was sent."""
    key_id: str = ""
    """Of the encryption key for the entry's digest and text."""


class CacheEntry(Protocol):
    """One task's way to its entry. Both calls may block."""

    def read(self) -> str | None:
        """The text that the entry had when the task was let in, or `None` if the task is to compute it."""

    def write(self, text: str) -> None:
        """Store what the task has computed, unless there is no room, or the cache was cleared since it began."""
