"""Checks a request's `by` and `reason`, and tells a name that is vouched for from one that is only stated."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wavegraph.exceptions import InvalidInput
from wavegraph.model.requests import LONGEST_REASON, Requester
from wavegraph.model.text import is_unicode
from wavegraph.values.submission import check_id

_VERIFIED_NAME: ContextVar[str | None] = ContextVar("verified_name", default=None)


@contextmanager
def vouching_for(name: str | None) -> Iterator[None]:
    """Record every request that is made in this block under a verified name, whatever `by` it states.

    A server wraps each HTTP request in this, so that no route can forget it. `None` vouches for nobody.
    """
    token = _VERIFIED_NAME.set(name)
    try:
        yield
    finally:
        _VERIFIED_NAME.reset(token)


def requester_of(by: str | None, reason: str | None) -> Requester:
    if by is not None:
        check_id(by, "by")
    if reason is not None:
        if not isinstance(reason, str) or not reason or not is_unicode(reason):
            raise InvalidInput(f"reason must be text that is not empty, not {reason!r}")
        if len(reason) > LONGEST_REASON:
            raise InvalidInput(f"reason has {len(reason):,} characters, and the limit is {LONGEST_REASON:,}")
    if name := _VERIFIED_NAME.get():
        return Requester(by=name, verified=True, stated_by=None if by == name else by, reason=reason)
    return Requester(by=by, reason=reason)
