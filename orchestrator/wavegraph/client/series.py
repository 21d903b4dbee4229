"""`Series`: a handle on runs that follow one another, and on the state that they carry."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from functools import partial

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.event_filter import EventFilter, check_nodes
from wavegraph.client.feeds import Entry, Position, SeriesFeed, start_in_series
from wavegraph.client.stream_tokens import LIFETIME, Grant, Signer
from wavegraph.client.subscription import Subscription
from wavegraph.model.state import State
from wavegraph.store.audit import entry_for
from wavegraph.values.requester import requester_of
from wavegraph.values.submission import check_flag, check_id


class Series:
    """Made by a `Client`. It holds only the name, and a name that no run has used stands for an empty series."""

    def __init__(self, cluster: ClusterStore, name: str) -> None:
        self.name = check_id(name, "a series' name")
        self._cluster = cluster

    def state(self) -> State:
        """The carried keys, as the last run that ended as done left them."""
        return self._cluster.carried.state(self.name)

    def events(
        self,
        after: str | None = None,
        *,
        from_run: str | None = None,
        types: Iterable[str] | None = None,
        nodes: Iterable[str] | None = None,
    ) -> Iterator[Entry]:
        """Pairs of a cursor and an event, past and future and from run to run, until the series is deleted.

        It starts `after` a cursor, or else with the run `from_run`, or else with the oldest run that is kept.
        """
        return iter(self._events(after, from_run, types, nodes))

    def stream_token(
        self,
        *,
        expires_in: float | timedelta = LIFETIME,
        nodes: Iterable[str] | None = None,
        data: Iterable[str] = (),
        answer: Iterable[str] = (),
        approve: Iterable[str] = (),
        cancel: bool = False,
        user: str | None = None,
    ) -> str:
        """As `Run.stream_token`, for all the runs of the series. It can be minted before the first."""
        return series_token(self._cluster, self.name, Grant.of(expires_in, nodes, data, answer, approve, cancel, user))

    def delete(self, *, force: bool = False, by: str | None = None, reason: str | None = None) -> None:
        """Remove the carried state and all the runs, and free the name. `force` also stops runs that have not ended."""
        check_flag(force, "force")
        entry = partial(entry_for, requester_of(by, reason), force=force, series=self.name)
        latest = self._cluster.series.delete(self.name, force=force, audit_entry=entry())
        while uids := [run.uid for run in self._cluster.series.after(self.name) if run.number <= latest]:
            for uid in uids:
                self._cluster.retention.delete(uid, force=True, audit_entry=entry())

    def __repr__(self) -> str:
        return f"<Series {self.name!r}>"

    def _events(
        self, after: str | None, from_run: str | None, types: Iterable[str] | None, nodes: Iterable[str] | None
    ) -> Subscription[Entry]:
        database, wanted = self._cluster.database, EventFilter.of(types, nodes)
        feed = SeriesFeed(database, self.name, Position.of("0-0" if after is None else after), wanted.select)
        if from_run is not None:
            check_id(from_run, "from_run")

        def start() -> None:
            check_series_nodes(self._cluster, self.name, wanted.nodes or ())
            feed.position = start_in_series(database, self.name, after, from_run)

        def poll() -> tuple[list[Entry], bool]:
            return feed.read_some(), feed.has_ended()

        return Subscription(self._cluster.notifier, feed.channels, self.name, poll, start=start)


def series_token(cluster: ClusterStore, name: str, grant: Grant) -> str:
    check_series_nodes(cluster, name, grant.named_nodes)
    return Signer.read().sign(grant.model_copy(update={"series": name, "uid": cluster.series.open(name)}))


def check_series_nodes(cluster: ClusterStore, name: str, nodes: Collection[str]) -> None:
    """Before its first run a series has no graph, and any name passes."""
    if nodes and (graph := cluster.series.head(name).graph):
        check_nodes(cluster.catalog, graph, nodes)
