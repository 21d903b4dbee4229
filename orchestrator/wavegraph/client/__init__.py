"""Submitting runs to a cluster and following them. It needs Redis alone: no Celery, and none of the graph's code."""

from wavegraph.client.asynchronous import AsyncClient, AsyncRun, AsyncSchedule, AsyncSeries, cluster_of
from wavegraph.client.client import Client
from wavegraph.client.explain import Explanation, Finding
from wavegraph.client.fleet import Fleet, GraphInfo, QueueInfo, WorkerInfo
from wavegraph.client.history import ForkSummary, WaveSummary
from wavegraph.client.overview import GraphOverview
from wavegraph.client.page import Page
from wavegraph.client.run import Run
from wavegraph.client.schedules import Schedule, ScheduleOutcome, ScheduleSummary
from wavegraph.client.series import Series
from wavegraph.store.audit import AuditEntry
from wavegraph.store.bulk import BulkAction
from wavegraph.store.finding import FailureGroup
from wavegraph.store.health import Check
from wavegraph.store.pauses import PausedGraph
from wavegraph.store.runs import RunSummary

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "AsyncSchedule",
    "AsyncSeries",
    "AuditEntry",
    "BulkAction",
    "Check",
    "Client",
    "Explanation",
    "FailureGroup",
    "Finding",
    "Fleet",
    "ForkSummary",
    "GraphInfo",
    "GraphOverview",
    "Page",
    "PausedGraph",
    "QueueInfo",
    "Run",
    "RunSummary",
    "Schedule",
    "ScheduleOutcome",
    "ScheduleSummary",
    "Series",
    "WaveSummary",
    "WorkerInfo",
    "cluster_of",
]
