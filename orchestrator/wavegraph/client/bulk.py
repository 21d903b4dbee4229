"""Checks and starts bulk actions, and waits for them. `coordinator/jobs/bulk.py` carries them out."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from wavegraph.client import releases
from wavegraph.client.arguments import LARGEST_COUNT
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.subscription import Subscription
from wavegraph.exceptions import GraphError, InvalidInput
from wavegraph.model.bulk import BulkKind, BulkRequest
from wavegraph.model.filters import RunFilter
from wavegraph.model.formats import BULK
from wavegraph.model.limits import Limit
from wavegraph.model.rows import ENDED, Status
from wavegraph.model.text import listing
from wavegraph.operations import operation_for
from wavegraph.store.bulk import BulkAction
from wavegraph.store.runs import moment
from wavegraph.values.requester import requester_of
from wavegraph.values.submission import check_flag, check_id, is_number

_SAMPLE_SIZE = 10
_LOWEST_RATE = 1 / 86_400
_LIVE: tuple[Status, ...] = ("running", "paused")
_ENDED = tuple(sorted(ENDED))


@dataclass
class Bulk:
    """The arguments of a bulk action, other than its filters."""

    action: BulkKind
    options: dict[str, bool]
    everything: bool = False
    dry_run: bool = False
    rate: float | str | None = None
    by: str | None = None
    reason: str | None = None
    id: str | None = None

    def perform(self, cluster: ClusterStore, wanted: RunFilter, within: tuple[str, ...] | None = None) -> BulkAction:
        """`within` are the graphs that the caller is limited to. They do not count as a filter."""
        request = self.request(cluster, wanted, within)
        return preview(cluster, request) if self.dry_run else start(cluster, request, self.id)

    def request(self, cluster: ClusterStore, wanted: RunFilter, within: tuple[str, ...] | None = None) -> BulkRequest:
        """Check the arguments, and fix and count the runs that are meant. It changes nothing."""
        check_flag(self.dry_run, "dry_run")
        check_flag(self.everything, "everything")
        if self.id is not None:
            check_id(self.id, "a bulk action's id")
        operation_for(self.action, self.options)
        rate, requester = _per_second(self.rate), requester_of(self.by, self.reason)
        if wanted == RunFilter() and not self.everything:
            raise InvalidInput(f"{self.action} has no filter. Give one, or ask for all runs with `everything` (--all).")
        graphs, statuses = wanted.graphs or within, self._statuses(wanted.statuses)
        with cluster.database.replicated():  # After a failover, a later run could get a number that we have read.
            wanted = replace(wanted, graphs=graphs, statuses=statuses, last_number=cluster.bulk.last_number())
        # A run that gets the status later, or again, is not one of those counted. But with both live statuses named,
        # a run that goes from one to the other matches all along.
        if statuses and not set(statuses).issuperset(_LIVE):
            wanted = replace(wanted, changed_by=round(cluster.database.now(), 6))  # as stored times are
        return BulkRequest(self.action, wanted, self.options, rate, requester, cluster.finder.count(wanted))

    def _statuses(self, named: tuple[Status, ...] | None) -> tuple[Status, ...] | None:
        if self.action == "delete_all" and self.options["force"]:
            return named
        allowed: tuple[Status, ...] = _LIVE if self.action == "cancel_all" else _ENDED
        default = allowed
        if self.action == "retry_all":
            allowed, default = ("failed", "stalled", "cancelled"), ("failed", "stalled")
        for status in set(named or ()) - set(allowed):
            hint = " To delete those too, use force." if self.action == "delete_all" else ""
            raise InvalidInput(f"{self.action} is for runs that are {listing(allowed)}, not {status!r}.{hint}")
        return named or default


def preview(cluster: ClusterStore, request: BulkRequest) -> BulkAction:
    uids, start = cluster.finder.page(request.filter, _SAMPLE_SIZE, None)
    while start and not uids:
        uids, start = cluster.finder.page(request.filter, _SAMPLE_SIZE, start)
    sample, now = cluster.runs.summaries(uids), moment(cluster.database.now())
    return BulkAction.of(request, id="", status="dry_run", sample=sample, created=now)


def start(cluster: ClusterStore, request: BulkRequest, action_id: str | None) -> BulkAction:
    releases.require(cluster, BULK, "this action cannot start")
    return cluster.bulk.start(request, action_id)


def ending(cluster: ClusterStore, action_id: str, wait: float) -> Subscription[BulkAction]:
    """Gives nothing, and is over when the action has ended. Raises `ResultTimeout` after `wait` seconds."""
    check_id(action_id, "a bulk action's id")
    if not is_number(wait, 0, LARGEST_COUNT) and wait != math.inf:
        raise InvalidInput(f"wait must be a number of seconds, not {wait!r}")

    def poll() -> tuple[list[BulkAction], bool]:
        return [], not wait or cluster.bulk.get(action_id).status != "running"

    return Subscription(cluster.notifier, cluster.database.keys.bulk_channel(action_id), action_id, poll, wait)


def _per_second(rate: object) -> float | None:
    number = rate
    if isinstance(rate, str):
        with suppress(GraphError):
            quota = Limit("bulk", rate=rate).quota()
            number = quota.starts / quota.period
    if rate is not None and not is_number(number, _LOWEST_RATE, LARGEST_COUNT):
        raise InvalidInput(f"rate must be a number of runs a second, or like '500/m', and at least '1/d', not {rate!r}")
    return cast("float | None", number)
