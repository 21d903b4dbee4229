"""`Client`: the way in for a service."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self, get_args

from pydantic import BaseModel

from wavegraph.client.cluster import Cluster
from wavegraph.client.run import Run
from wavegraph.exceptions import InvalidInput, UnknownGraph
from wavegraph.graph.builder import Graph, program_of
from wavegraph.model.rows import Priority, Status
from wavegraph.model.settings import Settings
from wavegraph.model.submission import Input, check_id, new_run
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import Topology
from wavegraph.model.values import State
from wavegraph.store.runs import RunSummary

_WINDOW = 1_000
_LONGEST_PAGE = 1_000


class RunPage(list[RunSummary]):
    """Runs, newest first. Pass `cursor` back for the next page; on the last it is `None`."""

    def __init__(self, runs: Iterable[RunSummary], cursor: str | None) -> None:
        super().__init__(runs)
        self.cursor = cursor


class Client:
    """Safe across threads and forks. It connects when first used."""

    def __init__(self, url: str | None = None, *, prefix: str | None = None) -> None:
        self._cluster = Cluster(Settings.read(url=url, prefix=prefix))

    def graphs(self) -> list[str]:
        """The names that workers have published."""
        return self._cluster.catalog.names()

    def submit(
        self,
        graph: str | Graph,
        input: State | BaseModel | None = None,
        *,
        run_id: str | None = None,
        deadline: float | None = None,
        priority: Priority = "normal",
    ) -> Run:
        """Start a run. With the `run_id`, graph and input of an earlier one, return that one."""
        given = Input.of(input)
        topology, is_published = self._topology(graph)
        record, fact = new_run(topology, given, run_id, window=_WINDOW, deadline=deadline, priority=priority)
        if not is_published:
            self._cluster.catalog.publish(topology)
        return Run(self._cluster, record.run.id, self._cluster.runs.submit(record, fact, given.private))

    def get(self, run_id: str) -> Run:
        return Run(self._cluster, run_id, self._cluster.runs.uid(check_id(run_id, "a run's id")))

    def runs(
        self, graph: str | None = None, status: Status | None = None, *, limit: int = 50, cursor: str | None = None
    ) -> RunPage:
        statuses = get_args(Status)
        if status is not None and status not in statuses:
            hint = did_you_mean(status, statuses) or f" There are {listing(statuses)}."
            raise InvalidInput(f"there is no status {status!r}.{hint}")
        if not 1 <= limit <= _LONGEST_PAGE:
            raise InvalidInput(f"limit must be from 1 to {_LONGEST_PAGE:,}, not {limit}")
        if cursor is not None and not cursor.isdecimal():
            raise InvalidInput(f"{cursor!r} is not the cursor of an earlier page")
        if graph is not None:
            self._topology(graph)  # a typo should not look like a graph without runs
        runs, following = self._cluster.runs.page(graph, status, limit, None if cursor is None else int(cursor))
        return RunPage(runs, None if following is None else str(following))

    def close(self) -> None:
        self._cluster.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._cluster.database.endpoint.shown}>"

    def _topology(self, graph: str | Graph) -> tuple[Topology, bool]:
        """Workers decide the version. A `Graph` stands in only until one has published its name."""
        if not isinstance(graph, Graph):
            return self._cluster.catalog.current(check_id(graph, "a graph's name")), True
        own = program_of(graph).topology
        try:
            return self._cluster.catalog.current(graph.name), True
        except UnknownGraph:
            return own, False
