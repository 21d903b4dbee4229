"""Shared limits: what a user declares, and what one start of a node is counted against."""

from __future__ import annotations

import re
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from wavegraph.exceptions import GraphError
from wavegraph.model.codec import digest
from wavegraph.model.state import is_own_public

_RATE = re.compile(r"([1-9][0-9]{0,8})/([1-9][0-9]{0,5})?([smhd])")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_LONGEST_VALUE = 60

WHOLE_TASK = "-"
"""Stands for the call in a request for a permit that covers a whole task."""

COMPUTING = "cache"
"""Stands for the call in a task's permit to compute an entry of the cache."""


@dataclass(frozen=True, slots=True)
class Quota:
    """A limit for one value of its `per` key. Zero sets no bound."""

    key: str
    """Equal for all requests that share the same permits."""
    label: str
    """For people."""
    concurrent: int = 0
    starts: int = 0
    period: int = 0
    """At most `starts` in any stretch of so many seconds."""


@dataclass(frozen=True)
class Limit:
    """At most `concurrent` at a time and `rate` starts, such as "500/m" or "20/10s", among all that use this name.

    With `per`, each value of that state key is counted apart.
    """

    name: str
    concurrent: int | None = None
    rate: str | None = None
    per: str | None = None

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise GraphError(f"the limit {self.name!r} cannot be used: {problem}")

    def quota(self, value: str | None = None) -> Quota:
        """`value` is the JSON of the `per` key."""
        key, label = self.name, repr(self.name)
        if value is not None:
            shown = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"
            key, label = f"{key}:{digest(value)}", f"{label} for {self.per}={shown}"
        if rate := _RATE.fullmatch(self.rate or ""):
            return Quota(key, label, self.concurrent or 0, int(rate[1]), int(rate[2] or 1) * _SECONDS[rate[3]])
        return Quota(key, label, self.concurrent or 0)

    @property
    def missing_key(self) -> str:
        return f"the state has no key {self.per!r}, by which the limit {self.name!r} counts."

    def _problem(self) -> str | None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w./-]{1,100}", self.name)):
            return "its name must be 1 to 100 letters, digits, dots, slashes, dashes or underscores"
        if self.concurrent is None and self.rate is None:
            return "give it concurrent=, rate= or both"
        if self.concurrent is not None and not (type(self.concurrent) is int and 0 < self.concurrent < 10**9):
            return f"concurrent must be a whole number from 1 to 999,999,999, not {self.concurrent!r}"
        if self.rate is not None and not (isinstance(self.rate, str) and _RATE.fullmatch(self.rate)):
            return f"rate must look like '500/m' or '20/10s', with the unit s, m, h or d, not {self.rate!r}"
        if self.per is not None and not is_own_public(self.per):
            return f"per must be one of your own public state keys, not {self.per!r}"
        return None


class Limiter(Protocol):
    """Grants the permits of each quota. `call` is the caller's own name for one request."""

    def acquire(self, quota: Quota, call: str) -> bool:
        """Return whether the call has a permit, without blocking. If not, it waits until it asks again or releases."""

    def should_ask(self, call: str) -> bool:
        """Whether a waiting call has reason to try `acquire` again. It does no I/O."""

    def release(self, quota: Quota, call: str) -> None:
        """Release the permit, or withdraw the request for it."""

    def request(self, quota: Quota, call: str) -> Future[bool]:
        """`acquire` for an event loop."""

    def withdraw(self, quota: Quota, call: str) -> Future[None]:
        """`release` for an event loop. The future of the last `request` must be done."""

    def watch(self, call: str, wake: Callable[[], object]) -> None:
        """Have `wake` called, on any thread, when a waiting call is told of its turn."""
