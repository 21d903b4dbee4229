"""`AsyncClient` and `AsyncRun`. A call runs its sync twin on a thread, but waiting for a run holds no thread."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from wavegraph.blobs.arguments import Content, Reference
from wavegraph.blobs.reading import AsyncBlobFile
from wavegraph.client.bulk import ending
from wavegraph.client.client import Client
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.run import Run
from wavegraph.client.schedules import Schedule
from wavegraph.client.series import Series
from wavegraph.exceptions import ResultTimeout
from wavegraph.model.blobs import Blob
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.state import State
from wavegraph.store.bulk import BulkAction

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
W = TypeVar("W")


class _AsyncWrapper(Generic[S]):
    _sync: S


def _awaited_as(
    method: Callable[Concatenate[S, P], T], wrap: Callable[[T], W]
) -> Callable[Concatenate[_AsyncWrapper[S], P], Coroutine[Any, Any, W]]:
    """The async version of a method: it runs on a thread, and its result goes through `wrap`."""

    @wraps(method)
    async def call(self: _AsyncWrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(await asyncio.to_thread(method, self._sync, *args, **kwargs))

    return call


def _awaited(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[_AsyncWrapper[S], P], Coroutine[Any, Any, T]]:
    return _awaited_as(method, lambda result: result)


def _async_run(run: Run) -> AsyncRun:
    """For `AsyncRun`'s own body, where its name is not bound yet."""
    return AsyncRun(run)


class AsyncRun(_AsyncWrapper[Run]):
    """The async version of `Run`."""

    def __init__(self, run: Run) -> None:
        self.id = run.id
        self._sync = run

    status = _awaited(Run.status)
    summary = _awaited(Run.summary)
    children = _awaited(Run.children)
    stream_token = _awaited(Run.stream_token)
    interrupts = _awaited(Run.interrupts)
    answer = _awaited(Run.answer)
    signal = _awaited(Run.signal)
    cancel = _awaited(Run.cancel)
    retry = _awaited(Run.retry)
    delete = _awaited(Run.delete)
    explain = _awaited(Run.explain)
    describe = _awaited(Run.describe)
    usage = _awaited(Run.usage)
    history = _awaited(Run.history)
    state = _awaited(Run.state)
    fork = _awaited_as(Run.fork, _async_run)
    lineage = _awaited(Run.lineage)
    export = _awaited(Run.export)

    async def result(self, timeout: float | None = None) -> State:
        [result] = [each async for each in self._sync._result(timeout)]
        return result

    def events(
        self, after: int = 0, *, types: Iterable[str] | None = None, nodes: Iterable[str] | None = None
    ) -> AsyncIterator[GraphStreamEvent]:
        return aiter(self._sync._events(after, types, nodes))

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id!r}>"


class AsyncSeries(_AsyncWrapper[Series]):
    """The async version of `Series`."""

    def __init__(self, series: Series) -> None:
        self.name = series.name
        self._sync = series

    state = _awaited(Series.state)
    stream_token = _awaited(Series.stream_token)
    delete = _awaited(Series.delete)

    def events(
        self,
        after: str | None = None,
        *,
        from_run: str | None = None,
        types: Iterable[str] | None = None,
        nodes: Iterable[str] | None = None,
    ) -> AsyncIterator[tuple[str, GraphStreamEvent]]:
        return aiter(self._sync._events(after, from_run, types, nodes))

    def __repr__(self) -> str:
        return f"<AsyncSeries {self.name!r}>"


class AsyncSchedule(_AsyncWrapper[Schedule]):
    """The async version of `Schedule`."""

    def __init__(self, schedule: Schedule) -> None:
        self.name = schedule.name
        self.graph = schedule.graph
        self._sync = schedule

    summary = _awaited(Schedule.summary)
    next_times = _awaited(Schedule.next_times)
    pause = _awaited(Schedule.pause)
    resume = _awaited(Schedule.resume)
    trigger = _awaited_as(Schedule.trigger, AsyncRun)
    backfill = _awaited(Schedule.backfill)
    delete = _awaited(Schedule.delete)

    def __repr__(self) -> str:
        return f"<AsyncSchedule {self.name!r} of {self.graph!r}>"


class AsyncClient(_AsyncWrapper[Client]):
    """The async version of `Client`. It is bound to no event loop."""

    def __init__(
        self, url: str | None = None, *, prefix: str | None = None, blobs: str | None = None, archive: str | None = None
    ) -> None:
        self._sync = Client(url, prefix=prefix, blobs=blobs, archive=archive)

    graphs = _awaited(Client.graphs)
    describe = _awaited(Client.describe)
    submit = _awaited_as(Client.submit, AsyncRun)
    get = _awaited_as(Client.get, AsyncRun)
    signal = _awaited(Client.signal)
    runs = _awaited(Client.runs)
    count = _awaited(Client.count)
    failures = _awaited(Client.failures)
    schedule = _awaited_as(Client.schedule, AsyncSchedule)
    schedules = _awaited(Client.schedules)
    retry_all = _awaited(Client.retry_all)
    cancel_all = _awaited(Client.cancel_all)
    delete_all = _awaited(Client.delete_all)
    bulk_actions = _awaited(Client.bulk_actions)
    stop_bulk_action = _awaited(Client.stop_bulk_action)
    interrupts = _awaited(Client.interrupts)
    pause = _awaited(Client.pause)
    resume = _awaited(Client.resume)
    paused = _awaited(Client.paused)
    clear_cache = _awaited(Client.clear_cache)
    audit = _awaited(Client.audit)
    overview = _awaited(Client.overview)
    workers = _awaited(Client.workers)
    doctor = _awaited(Client.doctor)
    close = _awaited(Client.close)

    def series(self, name: str) -> AsyncSeries:
        return AsyncSeries(self._sync.series(name))

    async def put(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        return await self._sync._cluster.blobs.aput(content, name=name, content_type=content_type)

    def open(self, blob: Reference) -> AsyncBlobFile:
        return self._sync._cluster.blobs.aopen(blob)

    async def bulk_action(self, id: str, *, wait: float = 0) -> BulkAction:
        with suppress(ResultTimeout):
            # Naming its channel may ask Redis for the key prefix.
            await anext(aiter(await asyncio.to_thread(ending, self._sync._cluster, id, wait)), None)
        return await asyncio.to_thread(self._sync.bulk_action, id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return repr(self._sync).replace("Client", "AsyncClient", 1)


def cluster_of(client: Client | AsyncClient) -> ClusterStore:
    """The store behind a client, for our own commands and servers. It is not public."""
    return (client._sync if isinstance(client, AsyncClient) else client)._cluster


def uid_of(run: AsyncRun) -> str:
    """For our own server. It is not public."""
    return run._sync._uid
