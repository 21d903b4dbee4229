"""Checks the filters that listings, counts and bulk actions share, and lists the runs that match."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TypedDict

from wavegraph.client.arguments import check_status, page_start
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.migration import with_blocked
from wavegraph.client.page import Page
from wavegraph.exceptions import InvalidInput, UnknownGraph
from wavegraph.graph.builder import Graph
from wavegraph.model.filters import RunFilter
from wavegraph.model.rows import Status
from wavegraph.model.text import did_you_mean, listing
from wavegraph.store.causes import GROUP_ID
from wavegraph.store.finding import FailureGroup
from wavegraph.store.runs import RunSummary
from wavegraph.values.labels import Labels, check_labels
from wavegraph.values.submission import check_id

_AGO = re.compile(r"([0-9]{1,8})([smhd])")
_LOST_PLUS = re.compile(r":[0-9.]{2,9} [0-9]{2}:?[0-9]{2}$")
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # A later one may not convert back to a datetime.
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


class Filters(TypedDict, total=False):
    """The filters that follow `graph` and `status`. A run must meet all that are given."""

    labels: Labels | None
    since: datetime | timedelta | None
    """Submitted at this time or later. A `timedelta` means so long ago."""
    until: datetime | timedelta | None
    """Submitted before this time."""
    search: str | None
    """Part of the id."""
    failure: FailureGroup | str | None
    """A failure group, or its id."""
    series: str | None


def check_filter(
    cluster: ClusterStore, graph: str | Graph | None, status: Status | None, filters: Mapping[str, object]
) -> RunFilter:
    known = Filters.__annotations__
    for name in filters.keys() - known.keys():
        raise InvalidInput(
            f"there is no filter {name!r}.{did_you_mean(name, known) or f' There are {listing(known)}.'}"
        )
    check_status(status)
    since, until = (_time(cluster, filters.get(name), name) for name in ("since", "until"))
    if since is not None and until is not None and since > until:
        raise InvalidInput("since is later than until, so no run can match. Swap them.")
    return RunFilter(
        graphs=None if graph is None else (_graph_name(cluster, graph),),
        statuses=None if status is None else (status,),
        labels=check_labels(filters.get("labels")),
        since=since,
        until=until,
        search=_search(filters.get("search")),
        failure=_group_id(filters.get("failure")),
        series=None if filters.get("series") is None else check_id(filters["series"], "a series' name"),
    )


def find_runs(cluster: ClusterStore, wanted: RunFilter, limit: int, cursor: str | None) -> Page[RunSummary]:
    uids, next_start = cluster.finder.page(wanted, limit, page_start(limit, cursor))
    return Page(with_blocked(cluster, cluster.runs.summaries(uids)), next_start)


def parse_time(text: str | None, name: str) -> datetime | timedelta | None:
    """Read a time as it is written in a command or a URL."""
    if text is None:
        return None
    if ago := _AGO.fullmatch(text):
        return timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    try:
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time
    except ValueError:
        pass
    if _LOST_PLUS.search(text):
        raise InvalidInput(f"{name} has a space before its zone: {text!r}. In a URL, write + as %2B.")
    raise InvalidInput(
        f"{name} must be a time with its zone, such as 2026-03-01T09:00Z, or how long ago, such as 90m, not {text!r}"
    )


def _graph_name(cluster: ClusterStore, graph: str | Graph) -> str:
    """Raises for a misspelt name, which would otherwise just match no run."""
    if isinstance(graph, Graph):
        return graph.name
    try:
        return cluster.catalog.current(check_id(graph, "a graph's name")).name
    except UnknownGraph:
        archive = cluster.database.archive
        if archive and not archive.is_remembered() and graph in archive.graphs():
            return graph
        raise


def _time(cluster: ClusterStore, time: object, name: str) -> float | None:
    if isinstance(time, timedelta) and time >= timedelta(0):
        return max(cluster.database.now() - time.total_seconds(), 0)
    if isinstance(time, datetime) and time.utcoffset() is not None:
        return min(max(time.timestamp(), 0), _LAST_TIME)
    if time is not None:
        raise InvalidInput(f"{name} must be a datetime with a time zone, or a timedelta for so long ago, not {time!r}")
    return None


def _search(text: object) -> str | None:
    """A pasted id often has a space beside it."""
    return None if text is None else check_id(text.strip() if isinstance(text, str) else text, "search")


def _group_id(group: object) -> str | None:
    if isinstance(group, FailureGroup):
        return group.id
    if group is None or (isinstance(group, str) and re.fullmatch(GROUP_ID, group)):
        return group
    raise InvalidInput(f"failure must be a failure group or its id, which `failures` lists, not {group!r}")
