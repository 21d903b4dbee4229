"""Prometheus metrics. All of them are read from Redis, so every `serve` process gives the whole cluster's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.fleet import Fleet, fleet_of
from wavegraph.engine.schedules import lateness
from wavegraph.exceptions import WavegraphError
from wavegraph.model.rows import ENDED
from wavegraph.store.archive_state import archive_state
from wavegraph.store.health import check_redis
from wavegraph.store.metrics import Metrics, Tally
from wavegraph.values.cache_keys import cached_nodes
from wavegraph.web.rules import TheCaller, requires
from wavegraph.web.services import TheServices

_VERSION = ("graph", "version")

router = APIRouter(include_in_schema=False)


@router.get("/metrics")
@requires("read", "own_graphs")
def scrape(services: TheServices, caller: TheCaller) -> Response:
    return Response(exposition(services.cluster, caller.graphs("read")), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def exposition(cluster: ClusterStore, graphs: Collection[str] | None = None) -> bytes:
    collector = _Collector(cluster)
    return generate_latest(collector if graphs is None else _OfGraphs(collector, graphs))


@dataclass
class _Collector:
    cluster: ClusterStore

    def collect(self) -> Iterator[Metric]:
        metrics = Metrics(self.cluster.database)
        tallies = list(metrics.tallies())
        yield _gauge("runs", "Runs that Redis holds.", ("graph", "status"), metrics.runs().items())
        yield _gauge("open_questions", "Questions that wait for an answer.", (), [((), self.cluster.questions.count())])
        yield from _counters(tallies)
        yield from _histograms(tallies)
        yield from _cache(self.cluster, tallies)
        yield from _pauses(self.cluster)
        yield from _fleet(fleet_of(self.cluster))
        yield from _schedules(self.cluster)
        yield from _archive(self.cluster)
        checks = [((each.name,), each.verdict in ("warning", "problem")) for each in check_redis(self.cluster.database)]
        yield _gauge("redis_check_failing", "1 if `wavegraph doctor` objects to this about Redis.", ("check",), checks)


@dataclass
class _OfGraphs:
    """Keeps the samples of some graphs. Those with no graph count what all graphs do, and are left out too."""

    collector: _Collector
    graphs: Collection[str]

    def collect(self) -> Iterator[Metric]:
        for metric in self.collector.collect():
            metric.samples = [sample for sample in metric.samples if sample.labels.get("graph") in self.graphs]
            if metric.samples:
                yield metric


def _counters(tallies: list[Tally]) -> Iterator[Metric]:
    """The counters. Each starts at 0 when its version is published, since `rate` misses a series' first value."""
    for name, measure, text in (
        ("runs_started", "started", "Runs submitted or forked."),
        ("node_errors", "errors", "Attempts of nodes, items and routers that failed."),
        ("leases_expired", "expired", "Nodes whose process died or fell silent."),
        ("on_end_failures", "on_end_failures", "Calls of on_end that failed for good."),
    ):
        counter = CounterMetricFamily(f"wavegraph_{name}", text, labels=_VERSION)
        for tally in tallies:
            counter.add_metric((tally.graph, tally.version), tally.total(measure))
        yield counter
    ended = CounterMetricFamily("wavegraph_runs_ended", "Ends of runs.", labels=(*_VERSION, "status"))
    for tally in tallies:
        for status in sorted(ENDED):
            ended.add_metric((tally.graph, tally.version, status), tally.total("ended", status))
    yield ended
    undoings = CounterMetricFamily("wavegraph_undoings_ended", "Ends of runs' undoing.", labels=(*_VERSION, "status"))
    for tally in tallies:
        for end in ("failed", "stopped", "undone"):
            undoings.add_metric((tally.graph, tally.version, end), tally.undoings(end))
    yield undoings


def _histograms(tallies: list[Tally]) -> Iterator[Metric]:
    waves = HistogramMetricFamily("wavegraph_wave_duration_seconds", "Waves, queueing included.", labels=_VERSION)
    nodes = HistogramMetricFamily(
        "wavegraph_node_duration_seconds", "Nodes that succeeded.", labels=(*_VERSION, "node")
    )
    for tally in tallies:
        waves.add_metric((tally.graph, tally.version), *tally.histogram("wave"))
        for node in tally.subjects("node"):
            nodes.add_metric((tally.graph, tally.version, node), *tally.histogram("node", node))
    yield from (waves, nodes)


def _cache(cluster: ClusterStore, tallies: list[Tally]) -> Iterator[Metric]:
    cached = []
    for tally in tallies:
        with suppress(WavegraphError):  # The version has just been retired, or is of a later release.
            cached += [(tally, node) for node in cached_nodes(cluster.catalog.topology(tally.version))]
    for result, text in (("hits", "Nodes and items that were not run."), ("misses", "Cached ones that were run.")):
        counter = CounterMetricFamily(f"wavegraph_cache_{result}", text, labels=(*_VERSION, "node"))
        for tally, node in cached:
            counter.add_metric((tally.graph, tally.version, node), tally.cache_lookups(result, node))
        yield counter
    size = cluster.cache.size()
    yield _gauge("cache_entries", "Outputs in the cache.", (), [((), size.entries)])
    yield _gauge("cache_bytes", "What they count against the cache's bound.", (), [((), size.bytes)])


def _pauses(cluster: ClusterStore) -> Iterator[Metric]:
    paused, backlogs = {each.graph for each in cluster.pauses.all()}, cluster.pauses.backlogs(cluster.catalog.names())
    yield _gauge("graph_paused", "1 if it is paused.", ("graph",), [((name,), name in paused) for name in backlogs])
    sizes = [((name,), size) for name, size in backlogs.items()]
    yield _gauge("pause_backlog", "Tasks that a pause holds back.", ("graph",), sizes)


def _fleet(fleet: Fleet) -> Iterator[Metric]:
    for name, text, value in (
        ("coordinators", "Live coordinators.", len(fleet.coordinators)),
        ("workers", "Live workers.", len(fleet.workers)),
        ("worker_slots", "Nodes that the live workers can run at a time.", sum(each.slots for each in fleet.workers)),
        ("worker_slots_busy", "Nodes that the live workers are running.", sum(each.busy for each in fleet.workers)),
    ):
        yield _gauge(name, text, (), [((), value)])
    labels, queues = (*_VERSION, "queue"), [((each.graph, each.version, each.name), each) for each in fleet.queues]
    yield _gauge("queue_depth", "Tasks that wait for a worker.", labels, [(key, each.depth) for key, each in queues])
    ages = [(key, each.oldest_wait or 0) for key, each in queues]
    yield _gauge("queue_age_seconds", "How long the oldest task has waited.", labels, ages)
    yield _gauge("queue_workers", "Live workers that serve it.", labels, [(key, each.workers) for key, each in queues])


def _schedules(cluster: ClusterStore) -> Iterator[Metric]:
    now, labels = cluster.database.now(), ("graph", "schedule")
    found = [((each.row.graph, each.row.spec.name), each) for each in cluster.schedules.watched(now)]
    late = [(key, lateness(each.row, now)) for key, each in found]
    yield _gauge("schedule_late_seconds", "How long its earliest time that has come has waited.", labels, late)
    failures = [(key, each.failures) for key, each in found]
    yield _gauge("schedule_failures", "Its runs that failed or stalled since the last that was done.", labels, failures)
    waiting = [(key, each.row.waiting) for key, each in found]
    yield _gauge("schedule_waiting", "Its times that wait for their turn, and have no run yet.", labels, waiting)
    paused = [(key, each.row.is_paused) for key, each in found]
    yield _gauge("schedule_paused", "1 while it is paused.", labels, paused)
    times = CounterMetricFamily("wavegraph_schedule_times", "What became of its times.", labels=(*labels, "fate"))
    for key, each in found:
        for fate in ("fired", "skipped", "missed"):
            times.add_metric((*key, fate), getattr(each.row, fate))
    yield times


def _archive(cluster: ClusterStore) -> Iterator[Metric]:
    state = archive_state(cluster.database) if cluster.database.archive else None
    for name, text, value in (
        ("archive_up", "1 while coordinators reach the archive.", state and not state.problem),
        ("archive_waiting", "Runs that are due to leave Redis.", state and state.waiting),
        ("archive_lag_seconds", "How long the oldest of them has been due.", state and state.lag),
    ):
        yield _gauge(name, text, (), [((), value or 0)] if cluster.database.archive else [])


def _gauge(name: str, text: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    gauge = GaugeMetricFamily(f"wavegraph_{name}", text, labels=labels)
    for values, value in samples:
        gauge.add_metric(values, value)
    return gauge
