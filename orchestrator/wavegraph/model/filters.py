"""`RunFilter`: which runs a listing, a count or a bulk action is about."""

from __future__ import annotations

from dataclasses import dataclass, field

from wavegraph.model.rows import ENDED, Status


@dataclass(frozen=True)
class RunFilter:
    """A run matches if it meets every field that is set. `client.finding.check_filter` makes one from arguments."""

    graphs: tuple[str, ...] | None = None
    """It is a run of one of these."""
    statuses: tuple[Status, ...] | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """It has all of these."""
    since: float | None = None
    """It was submitted at this time or later."""
    until: float | None = None
    """It was submitted before this time."""
    search: str | None = None
    """Its id contains this, whatever the case of ASCII letters."""
    failure: str | None = None
    """It has failed, and is in the failure group with this id."""
    series: str | None = None
    last_number: int | None = None
    """It was among the first so many submits."""
    changed_by: float | None = None
    """It has had its status since this time or earlier."""
    is_queued: bool | None = None
    """If true, an earlier run of its series has not ended."""
    untouched_by: str | None = None
    """It has accepted no request with this operation id."""

    @property
    def may_be_archived(self) -> bool:
        """Whether a run that has ended can match."""
        return not self.is_queued and (self.statuses is None or not ENDED.isdisjoint(self.statuses))
