"""Who made a request and why, as facts, events and the audit log record it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

LONGEST_REASON = 1_000

MOST_AUDITED = 10_000
"""How many entries of each action the audit log keeps."""

RunAction: TypeAlias = Literal["answer", "cancel", "retry", "signal", "fork"]
"""The requests that a run's own events record."""

AuditAction: TypeAlias = Literal[
    "delete", "pause", "resume", "retry_all", "cancel_all", "delete_all", "stop_bulk", "delete_series", "clear_cache",
    "set_schedule", "pause_schedule", "resume_schedule", "trigger_schedule", "backfill_schedule", "delete_schedule",
]  # fmt: skip
"""The requests that the cluster's audit log records."""


@dataclass(frozen=True, kw_only=True)
class Requester:
    by: str | None = None
    verified: bool = False
    """A token or a proxy vouches for `by`. Otherwise it is only what the caller stated."""
    stated_by: str | None = None
    """The name that the caller stated, if `by` is a verified name that differs from it."""
    reason: str | None = None

    @property
    def name(self) -> str:
        """Who it was, for people to read. It is empty if nobody was named."""
        return f"{self.by} (for {self.stated_by})" if self.stated_by else self.by or ""

    @property
    def phrase(self) -> str:
        """What follows a verb such as "cancelled", as in " by ana: out of stock"."""
        return (f" by {self.name}" if self.by else "") + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True, slots=True)
class ForkRequest:
    requester: Requester
    source: str
    """The id of the run that was forked."""
    wave: int
