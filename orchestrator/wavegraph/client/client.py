"""`Client`: submits runs to a cluster, and finds them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Self, Unpack
from uuid import UUID

from pydantic import BaseModel

from wavegraph.blobs.arguments import Content, Reference
from wavegraph.blobs.reading import BlobFile
from wavegraph.client.arguments import PAGE_SIZE, check_action, page_start
from wavegraph.client.bulk import Bulk, ending
from wavegraph.client.cache import clear_cache
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.doctor import examine
from wavegraph.client.finding import Filters, check_filter, find_runs
from wavegraph.client.fleet import Fleet, GraphInfo, fleet_of, graph_info
from wavegraph.client.overview import GraphOverview, overview_of
from wavegraph.client.page import Page
from wavegraph.client.pauses import pause_graph
from wavegraph.client.run import Run
from wavegraph.client.schedules import Schedule, ScheduleSummary, get_schedule, list_schedules, put_schedule
from wavegraph.client.series import Series
from wavegraph.client.signals import send_to_key
from wavegraph.client.submission import Submission
from wavegraph.exceptions import InvalidInput, ResultTimeout, UnknownGraph
from wavegraph.graph.builder import Graph, program_of
from wavegraph.model.blobs import Blob
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.requests import AuditAction
from wavegraph.model.rows import Priority, Status
from wavegraph.model.schedules import CATCH_UP_SECONDS, Overlap
from wavegraph.model.series import IfBusy
from wavegraph.model.signals import KEEP_SECONDS
from wavegraph.model.state import State
from wavegraph.model.text import listing
from wavegraph.model.topology import Topology
from wavegraph.settings import Settings
from wavegraph.store.audit import AuditEntry
from wavegraph.store.bulk import BulkAction
from wavegraph.store.finding import FailureGroup
from wavegraph.store.health import Check
from wavegraph.store.pauses import PausedGraph
from wavegraph.store.runs import RunSummary
from wavegraph.values.labels import Labels
from wavegraph.values.requester import requester_of
from wavegraph.values.schedules import check_schedule, with_input
from wavegraph.values.signals import CheckedSignal
from wavegraph.values.submission import check_id


class Client:
    """A client of one cluster. It connects when first used, and is safe across threads and forks."""

    def __init__(
        self, url: str | None = None, *, prefix: str | None = None, blobs: str | None = None, archive: str | None = None
    ) -> None:
        self._cluster = ClusterStore(Settings.read(url=url, prefix=prefix, blobs=blobs, archive=archive))

    def graphs(self) -> list[str]:
        """The names that workers have published."""
        return self._cluster.catalog.names()

    def describe(self, graph: str | Graph, *, version: str | None = None) -> GraphInfo:
        """What workers have published of a graph: by default, the version that a new run would get."""
        info = graph_info(self._cluster, self._topology(graph)[0])
        if version is None:
            return info
        if check_id(version, "version") not in info.versions:
            raise UnknownGraph(f"the graph {info.name!r} has no version {version!r}, only {listing(info.versions)}")
        return graph_info(self._cluster, self._cluster.catalog.topology(version))

    def submit(
        self,
        graph: str | Graph,
        input: State | BaseModel | None = None,
        *,
        run_id: str | None = None,
        deadline: float | None = None,
        priority: Priority = "normal",
        labels: Labels | None = None,
        series: str | None = None,
        if_busy: IfBusy = "queue",
        start_at: datetime | None = None,
        refresh: Sequence[str] = (),
    ) -> Run:
        """Start a run. With the `run_id`, graph and input of an earlier one, return that one.

        The runs of a `series` go one at a time. While it has one that has not ended, `if_busy` says what this one does.
        `refresh` names the cached nodes that are to compute anew.
        """
        return Submission(
            self._cluster,
            *self._topology(graph),
            input,
            run_id=run_id,
            deadline=deadline,
            priority=priority,
            labels=labels,
            series=series,
            if_busy=if_busy,
            start_at=start_at,
            refresh=refresh,
        ).send()

    def get(self, run_id: str) -> Run:
        return Run(self._cluster, run_id, self._cluster.uid(run_id))

    def series(self, name: str) -> Series:
        return Series(self._cluster, name)

    def put(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        """Stream bytes, a path, a binary file or chunks of bytes to the blob store.

        The blob is kept for a day, or once something refers to it, for as long as anything does.
        """
        return self._cluster.blobs.put(content, name=name, content_type=content_type)

    def open(self, blob: Reference) -> BlobFile:
        """Read a blob as a binary file, which can seek. It takes a `Blob`, its JSON form or its id."""
        return self._cluster.blobs.open(blob)

    def signal(
        self,
        name: str,
        value: object = None,
        *,
        match: str | int | UUID,
        id: str | None = None,
        keep: float | timedelta = KEEP_SECONDS,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Send a signal to the run that has waited longest in `ctx.receive(name, match=match)`.

        If there is none, the signal is kept for `keep` seconds. For as long, a repeat of its `id` is dropped.
        """
        send_to_key(self._cluster, CheckedSignal.of(name, value, id, requester_of(by, reason), match), keep)

    def runs(
        self,
        graph: str | Graph | None = None,
        status: Status | None = None,
        *,
        limit: int = PAGE_SIZE,
        cursor: str | None = None,
        **filters: Unpack[Filters],
    ) -> Page[RunSummary]:
        """List the runs that match, newest first. A page may be short, or even empty, although more follow."""
        return find_runs(self._cluster, check_filter(self._cluster, graph, status, filters), limit, cursor)

    def count(self, graph: str | Graph | None = None, status: Status | None = None, **filters: Unpack[Filters]) -> int:
        """How many runs match."""
        return self._cluster.finder.count(check_filter(self._cluster, graph, status, filters))

    def failures(
        self, graph: str | Graph | None = None, status: Status | None = None, **filters: Unpack[Filters]
    ) -> list[FailureGroup]:
        """The failed runs that match, grouped by graph, node and type of error. The largest group comes first."""
        return self._cluster.finder.groups(check_filter(self._cluster, graph, status, filters))

    def schedule(
        self,
        name: str,
        graph: str | Graph | None = None,
        *,
        cron: str | None = None,
        every: float | timedelta | None = None,
        tz: str = "UTC",
        input: State | BaseModel | None = None,
        if_busy: Overlap = "skip",
        catch_up: float | timedelta = CATCH_UP_SECONDS,
        by: str | None = None,
        reason: str | None = None,
    ) -> Schedule:
        """With `cron` or `every`, make a schedule, or give these options to the graph's one with this name.

        With no options, find a schedule. Then `graph` is needed only if several graphs have one with this name.
        """
        requester = requester_of(by, reason)
        if (cron, every, tz, input, if_busy, catch_up) == (None, None, "UTC", None, "skip", CATCH_UP_SECONDS):
            return get_schedule(self._cluster, name, None if graph is None else self._topology(graph)[0].name)
        if graph is None:
            raise InvalidInput("to make or change a schedule, give its graph too")
        topology, is_published = self._topology(graph)
        spec = with_input(check_schedule(topology.name, name, cron, every, tz, if_busy, catch_up), input, topology)
        if not is_published:
            self._cluster.catalog.publish(topology)
        return put_schedule(self._cluster, topology.name, spec, requester)

    def schedules(
        self, graph: str | Graph | None = None, *, limit: int = PAGE_SIZE, cursor: str | None = None
    ) -> Page[ScheduleSummary]:
        """List schedules, oldest first."""
        return list_schedules(self._cluster, None if graph is None else [self._topology(graph)[0].name], limit, cursor)

    def retry_all(
        self,
        graph: str | Graph | None = None,
        status: Status | None = None,
        *,
        fresh: bool = False,
        everything: bool = False,
        dry_run: bool = False,
        rate: float | str | None = None,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[Filters],
    ) -> BulkAction:
        """Have coordinators retry the failed and stalled runs that match, or the cancelled ones if `status` says so."""
        bulk = Bulk("retry_all", {"fresh": fresh}, everything, dry_run, rate, by, reason, id)
        return bulk.perform(self._cluster, check_filter(self._cluster, graph, status, filters))

    def cancel_all(
        self,
        graph: str | Graph | None = None,
        status: Status | None = None,
        *,
        undo: bool = True,
        everything: bool = False,
        dry_run: bool = False,
        rate: float | str | None = None,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[Filters],
    ) -> BulkAction:
        """Have coordinators cancel the running and paused runs that match."""
        bulk = Bulk("cancel_all", {"undo": undo}, everything, dry_run, rate, by, reason, id)
        return bulk.perform(self._cluster, check_filter(self._cluster, graph, status, filters))

    def delete_all(
        self,
        graph: str | Graph | None = None,
        status: Status | None = None,
        *,
        force: bool = False,
        everything: bool = False,
        dry_run: bool = False,
        rate: float | str | None = None,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[Filters],
    ) -> BulkAction:
        """Have coordinators delete the ended runs that match, and with `force` the live ones too."""
        bulk = Bulk("delete_all", {"force": force}, everything, dry_run, rate, by, reason, id)
        return bulk.perform(self._cluster, check_filter(self._cluster, graph, status, filters))

    def bulk_action(self, id: str, *, wait: float = 0) -> BulkAction:
        """How far a bulk action has got, after waiting up to `wait` seconds for it to end."""
        with suppress(ResultTimeout):
            list(ending(self._cluster, id, wait))
        return self._cluster.bulk.get(id)

    def bulk_actions(self) -> list[BulkAction]:
        """The latest bulk actions, newest first."""
        return self._cluster.bulk.latest()

    def stop_bulk_action(self, id: str, *, by: str | None = None, reason: str | None = None) -> BulkAction:
        """Have it touch no further run. One that has ended stays as it is."""
        self._cluster.bulk.stop(check_id(id, "a bulk action's id"), requester_of(by, reason))
        return self._cluster.bulk.get(id)

    def overview(self) -> list[GraphOverview]:
        """For each graph, its runs' counts by status, and the oldest that is running and that is paused."""
        return overview_of(self._cluster)

    def interrupts(
        self,
        *,
        limit: int = PAGE_SIZE,
        cursor: str | None = None,
        graph: str | Graph | None = None,
        labels: Labels | None = None,
    ) -> Page[Interrupt]:
        """The open questions of all runs, or of those with that graph and those labels, oldest first."""
        wanted, start = check_filter(self._cluster, graph, None, {"labels": labels}), page_start(limit, cursor)
        return Page(*self._cluster.questions.page(wanted, limit, start)[:2])

    def pause(self, graph: str | Graph, *, by: str | None = None, reason: str | None = None) -> PausedGraph:
        """Start no more of the graph's nodes until `resume`. If it is paused already, that pause stands."""
        return pause_graph(self._cluster, self._topology(graph)[0].name, requester_of(by, reason))

    def resume(self, graph: str | Graph, *, by: str | None = None, reason: str | None = None) -> bool:
        """Let the graph's backlog go on, in order. Returns False if it was not paused."""
        return self._cluster.pauses.resume(self._topology(graph)[0].name, requester_of(by, reason))

    def paused(self) -> list[PausedGraph]:
        """The paused graphs, by name."""
        return self._cluster.pauses.all()

    def clear_cache(
        self, graph: str | Graph, node: str | None = None, *, by: str | None = None, reason: str | None = None
    ) -> int:
        """Forget the cached outputs of a graph, or of one node or subgraph. Returns the number of entries."""
        return clear_cache(self._cluster, self._topology(graph)[0], node, requester_of(by, reason))

    def audit(
        self,
        action: AuditAction | None = None,
        *,
        graph: str | Graph | None = None,
        run_id: str | None = None,
        limit: int = PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[AuditEntry]:
        """Who deleted runs, paused graphs and acted in bulk, newest first."""
        check_action(action)
        names = None if graph is None else [self._topology(graph)[0].name]
        run_id = None if run_id is None else check_id(run_id, "a run's id")
        return Page(*self._cluster.audit.page(action, names, run_id, limit, page_start(limit, cursor)))

    def workers(self) -> Fleet:
        """The live workers and coordinators, and what waits in each queue."""
        return fleet_of(self._cluster)

    def doctor(self) -> list[Check]:
        """Check that Redis's settings are safe, and that no coordinator or worker is missing."""
        return examine(self._cluster)

    def close(self) -> None:
        self._cluster.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._cluster.database.endpoint.shown}>"

    def _topology(self, graph: str | Graph) -> tuple[Topology, bool]:
        """The graph's current topology, and whether it is published. A `Graph`'s own is used only if none is."""
        if not isinstance(graph, Graph):
            return self._cluster.catalog.current(check_id(graph, "a graph's name")), True
        own = program_of(graph).topology
        try:
            return self._cluster.catalog.current(graph.name), True
        except UnknownGraph:
            return own, False
