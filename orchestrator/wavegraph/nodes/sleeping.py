"""Checks the arguments of `ctx.sleep`."""

from __future__ import annotations

import math
import time
from datetime import datetime, timedelta

from wavegraph.exceptions import InvalidInput
from wavegraph.model.asks import Signature, Sleep

_LONGEST = timedelta(days=36_500).total_seconds()


def sleep_ask(wait_id: str, duration: float | timedelta | None, until: datetime | None) -> Sleep:
    """The signature has no digest, because the first call fixes the time, whatever a replay computes."""
    if (duration is None) == (until is None):
        raise InvalidInput("ctx.sleep takes either a duration or until=")
    if until is not None:
        signature = Signature(f"ctx.sleep(until={until})")
        return Sleep(kind="sleep", id=wait_id, signature=signature, until=_timestamp(until), default="null")
    seconds = _seconds(duration)
    return Sleep(
        kind="sleep", id=wait_id, signature=Signature(f"ctx.sleep({seconds:.10g})"), timeout=seconds, default="null"
    )


def _seconds(duration: object) -> float:
    """A negative duration, such as the time left to a moment that has passed, ends at once."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
        hint = " For a moment in time, write until=." if isinstance(duration, datetime) else ""
        raise InvalidInput(f"ctx.sleep takes a number of seconds or a timedelta, not {duration!r}.{hint}")
    if seconds > _LONGEST:
        raise InvalidInput("ctx.sleep lasts for at most 100 years")
    return max(float(seconds), 0.0)


def _timestamp(until: object) -> float:
    if not isinstance(until, datetime):
        raise InvalidInput(f"until must be a datetime, not {until!r}")
    if until.utcoffset() is None:
        raise InvalidInput(
            f"until={until} has no time zone, so each machine would read it differently. Give it tzinfo=."
        )
    if until.timestamp() > time.time() + _LONGEST:
        raise InvalidInput("ctx.sleep lasts for at most 100 years")
    return max(until.timestamp(), 0.0)
