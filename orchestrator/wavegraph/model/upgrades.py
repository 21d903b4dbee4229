"""Pure functions that bring what format 1 stored up to date, as it is read.

Format 1 kept some things only inside the text of an error, and this is the one place that reads them there. Its release
also erases the fields that it does not know, so a row may need upgrading again during a rolling upgrade.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from wavegraph.model.facts import Failed, Succeeded
from wavegraph.model.rows import Failure, Scope, Work

T = TypeVar("T")


def upgrade(stored: T) -> T:
    """A row or a fact in today's form. One that is up to date is returned as it is."""
    changes: dict[str, Any] = {}
    match stored:
        case Work(failure=Failure(type="") as failure) | Failed(failure=Failure(type="") as failure):
            changes["failure"] = _with_type(failure)
        case Succeeded(router_failure=Failure(type="") as failure):
            changes["router_failure"] = _with_type(failure)
        case Scope():
            if stored.limited and not stored.own_errors:
                changes["own_errors"] = own_errors({name: stored.errors.get(name, "") for name in stored.limited})
            if stored.stalls and not stored.stalled:
                changes["stalled"] = [name for name in stored.waiting if _is_subject(name, stored.stalls)]
    return replace(stored, **changes) if changes else stored  # type: ignore[type-var]


def own_errors(errors: Mapping[str, str]) -> dict[str, str]:
    """The nodes' errors without the note that `max_visits` added to them."""
    return {name: re.sub(r"(^|; )max_visits=\d+ reached$", "", error) for name, error in errors.items()}


def _is_subject(name: str, stalls: list[str]) -> bool:
    return any(stall.startswith(f"{name!r} ") for stall in stalls)


def _with_type(failure: Failure) -> Failure:
    named = re.match(r"(\w+)(: |$)", failure.message)
    return replace(failure, type=named[1]) if named else Failure.untyped(failure.message, failure.traceback)
