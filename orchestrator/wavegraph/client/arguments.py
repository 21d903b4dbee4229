"""Checks the arguments that only a client takes. Those that both drivers take are checked in `values.submission`."""

from __future__ import annotations

import math
import re
from typing import get_args

from wavegraph.exceptions import InvalidInput
from wavegraph.model.requests import AuditAction
from wavegraph.model.rows import Status
from wavegraph.model.text import did_you_mean, listing

PAGE_SIZE = 50
LONGEST_PAGE = 1_000
CURSOR = "[0-9]{1,15}"
LARGEST_COUNT = 2**53 - 1
"""JavaScript and Lua hold no larger integer exactly."""


def check_count(value: object, rule: str) -> None:
    if not _is_whole(value, 0, LARGEST_COUNT):
        raise InvalidInput(f"{rule}, not {value!r}")


def check_timeout(value: object) -> None:
    is_number = _is_whole(value, -LARGEST_COUNT, LARGEST_COUNT) or (isinstance(value, float) and not math.isnan(value))
    if value is not None and not is_number:
        raise InvalidInput(f"timeout must be a number of seconds, or None, not {value!r}")


def check_status(value: object) -> None:
    statuses = get_args(Status)
    if value is not None and value not in statuses:
        hint = did_you_mean(value, statuses) or f" There are {listing(statuses)}."
        raise InvalidInput(f"there is no status {value!r}.{hint}")


def check_action(value: object) -> None:
    if value is not None and value not in get_args(AuditAction):
        raise InvalidInput(f"the audit log has no action {value!r}, only {', '.join(get_args(AuditAction))}")


def page_start(limit: object, cursor: object) -> int | None:
    if not _is_whole(limit, 1, LONGEST_PAGE):
        raise InvalidInput(f"limit must be from 1 to {LONGEST_PAGE:,}, not {limit!r}")
    if cursor is None:
        return None
    if not isinstance(cursor, str) or not re.fullmatch(CURSOR, cursor):
        raise InvalidInput(f"{cursor!r} is not the cursor of an earlier page")
    return int(cursor)


def _is_whole(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and least <= value <= most
