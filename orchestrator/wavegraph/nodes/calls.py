"""Calls user code, plain or async, from a thread or from an event loop.

What happens around a node is written once, as a coroutine that awaits a `Call`. On a loop it is awaited. On a thread
the `Call` blocks instead of suspending, so `run_inline` takes the coroutine to its end in one go.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic, TypeAlias, TypeVar

from wavegraph.nodes.django_db import with_connections
from wavegraph.nodes.forks import NODE_LOOP, EndingForks, call_ending_forks
from wavegraph.nodes.program import is_async
from wavegraph.nodes.threads import ThreadPool, in_thread

T = TypeVar("T")

Call: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]

TASKS: contextvars.ContextVar[set[asyncio.Task[Any]]] = contextvars.ContextVar("wavegraph_tasks")
"""The asyncio tasks of a run's nodes, which `Runner` awaits before it returns."""

CALL_THREADS: contextvars.ContextVar[ThreadPool | None] = contextvars.ContextVar("wavegraph_threads", default=None)
"""The bounded pool for the plain functions that an async node calls. Without one, each call gets a thread at once."""


@dataclass(slots=True)
class Completion(Generic[T]):
    """How an awaitable ended on a loop: its value or exception, and its context variables.

    The exception is kept here and not in the future, for three reasons. `SystemExit` would stop the loop for every
    node, a future ignores an exception that is falsy, and a future would keep the exception's frames in memory.
    """

    value: T | None = None
    error: BaseException | None = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    def result(self) -> T:
        """Return its value or raise its exception, once."""
        if self.error is None:
            return self.value  # type: ignore[return-value]
        try:
            raise self.error
        finally:
            self.error = None

    def resume(self) -> T:
        """`result`, as if the caller had awaited it: the context variables that it set are now set here too."""
        for variable, value in self.context.items():
            variable.set(value)
        return self.result()


def run_inline(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, without a loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a coroutine that runs inline cannot suspend")


async def call_on_loop(function: Callable[[], Any]) -> Any:
    """Call `function` from async code. A plain function runs on a thread, so that it cannot block the loop."""
    with EndingForks():
        value = function() if is_async(function) else await asyncio.wrap_future(_start_plain(function))
        return await value if inspect.isawaitable(value) else value


def _start_plain(function: Callable[[], T]) -> Future[T]:
    def call() -> T:
        CALL_THREADS.set(None)  # If this call waited for another thread of its own pool, they might all be waiting.
        return _call_plain(function)

    threads = CALL_THREADS.get()
    return threads.submit(call) if threads else in_thread(call)


def _call_plain(function: Callable[[], T]) -> T:
    return with_connections(partial(call_ending_forks, function))


def on_loop(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None) -> Future[Completion[T]]:
    """Schedule `awaitable` on `loop`. The default is one loop for the process, so that nodes can share clients."""

    async def run() -> Completion[T]:
        NODE_LOOP.set(chosen)
        if (tasks := TASKS.get(None)) is not None and (task := asyncio.current_task()):
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        try:
            with EndingForks():
                return Completion(await awaitable)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            return Completion(error=error)

    def close_if_unstarted() -> None:  # or Python warns that it was never awaited
        if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
            awaitable.close()

    def when_done(future: Future[Completion[T]]) -> None:
        if future.cancelled() and not chosen.is_closed():
            chosen.call_soon_threadsafe(close_if_unstarted)

    chosen = loop or shared_loop()
    future = asyncio.run_coroutine_threadsafe(run(), chosen)
    future.add_done_callback(when_done)
    return future


def shared_loop() -> asyncio.AbstractEventLoop:
    """The process's loop for async nodes and hooks. The first call starts its thread."""
    with _LOCK:
        return _shared_loop(os.getpid(), 0)


def spare_loop() -> asyncio.AbstractEventLoop | None:
    """Return another shared loop if this thread runs one, as when an async node blocks it with `Graph.run`."""
    if not (level := getattr(_THREAD, "loops_blocked", 0)):
        return None
    with _LOCK:
        return _shared_loop(os.getpid(), level)


_LOCK = threading.Lock()
_THREAD = threading.local()


@cache
def _shared_loop(pid: int, level: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.call_soon(setattr, _THREAD, "loops_blocked", level + 1)
    loop.set_default_executor(_Executor(thread_name_prefix="asyncio"))
    threading.Thread(target=_keep_running, args=[loop], name=f"wavegraph-loop-{pid}", daemon=True).start()
    return loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """Run the loop, and restart it when a task raises `SystemExit`. Whoever awaits that task gets the exception."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt), EndingForks():
            loop.run_forever()


class _Executor(ThreadPoolExecutor):
    """The shared loop's default executor. It treats each call as a plain node, for Django's connections and forks."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(_call_plain, partial(fn, *args, **kwargs))
