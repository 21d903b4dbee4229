"""Durable graph execution on Celery and Redis.

This module, `wavegraph.exceptions` and what the docs name are public. Everything else may change.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wavegraph.exceptions import (
    CheckpointConflictError,
    CheckpointError,
    ConfigurationError,
    DamagedRecord,
    DoNotRetry,
    GraphError,
    InterruptAlreadyResolved,
    InterruptException,
    InvalidInput,
    RedisUnavailable,
    ResultTimeout,
    RunConflict,
    StateCollision,
    UnknownGraph,
    UnknownInterrupt,
    UnknownRun,
    WavegraphError,
    WavegraphWarning,
)
from wavegraph.graph import Graph, Node
from wavegraph.model.events import (
    GraphEndEvent,
    GraphStartEvent,
    GraphStreamEvent,
    MapProgressEvent,
    NodeEndEvent,
    NodeErrorEvent,
    NodeInterruptEvent,
    NodeStartEvent,
    NodeStreamEvent,
    RouteEvent,
    SuperstepEndEvent,
    SuperstepStartEvent,
)
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.limits import Limit
from wavegraph.model.rows import Usage
from wavegraph.model.topology import END, START
from wavegraph.nodes.asking import request_human_input
from wavegraph.nodes.context import Context
from wavegraph.nodes.hooks import on_worker_start
from wavegraph.runner import Runner

if TYPE_CHECKING:
    from wavegraph.client import (
        AsyncClient,
        AsyncRun,
        Check,
        Client,
        Explanation,
        Finding,
        Fleet,
        GraphInfo,
        Page,
        QueueInfo,
        Run,
        RunSummary,
        WaveSummary,
        WorkerInfo,
    )
    from wavegraph.observe.console import ConsoleTrace

GraphNode = Node

_ON_DEMAND = {
    "AsyncClient": "wavegraph.client",
    "AsyncRun": "wavegraph.client",
    "Check": "wavegraph.client",
    "Client": "wavegraph.client",
    "ConsoleTrace": "wavegraph.observe.console",
    "Explanation": "wavegraph.client",
    "Finding": "wavegraph.client",
    "Fleet": "wavegraph.client",
    "GraphInfo": "wavegraph.client",
    "Page": "wavegraph.client",
    "QueueInfo": "wavegraph.client",
    "Run": "wavegraph.client",
    "RunSummary": "wavegraph.client",
    "WaveSummary": "wavegraph.client",
    "WorkerInfo": "wavegraph.client",
}


def __getattr__(name: str) -> Any:
    """Names that need a heavy library are imported when first used."""
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'wavegraph' has no attribute {name!r}")
    return getattr(import_module(_ON_DEMAND[name]), name)


__all__ = [
    "END",
    "START",
    "AsyncClient",
    "AsyncRun",
    "Check",
    "CheckpointConflictError",
    "CheckpointError",
    "Client",
    "ConfigurationError",
    "ConsoleTrace",
    "Context",
    "DamagedRecord",
    "DoNotRetry",
    "Explanation",
    "Finding",
    "Fleet",
    "Graph",
    "GraphEndEvent",
    "GraphError",
    "GraphInfo",
    "GraphNode",
    "GraphStartEvent",
    "GraphStreamEvent",
    "Interrupt",
    "InterruptAlreadyResolved",
    "InterruptException",
    "InvalidInput",
    "Limit",
    "MapProgressEvent",
    "Node",
    "NodeEndEvent",
    "NodeErrorEvent",
    "NodeInterruptEvent",
    "NodeStartEvent",
    "NodeStreamEvent",
    "Page",
    "QueueInfo",
    "RedisUnavailable",
    "ResultTimeout",
    "RouteEvent",
    "Run",
    "RunConflict",
    "RunSummary",
    "Runner",
    "StateCollision",
    "SuperstepEndEvent",
    "SuperstepStartEvent",
    "UnknownGraph",
    "UnknownInterrupt",
    "UnknownRun",
    "Usage",
    "WaveSummary",
    "WavegraphError",
    "WavegraphWarning",
    "WorkerInfo",
    "on_worker_start",
    "request_human_input",
]
