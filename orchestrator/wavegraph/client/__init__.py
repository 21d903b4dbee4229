"""Submitting runs to a cluster and following them. It needs Redis alone: no Celery, and none of the graph's code."""

from wavegraph.client.asynchronous import AsyncClient, AsyncRun
from wavegraph.client.client import Client, RunPage
from wavegraph.client.run import Run
from wavegraph.store.runs import RunSummary

__all__ = ["AsyncClient", "AsyncRun", "Client", "Run", "RunPage", "RunSummary"]
