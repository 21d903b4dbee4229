"""Calling user code, plain or async, from a thread or from an event loop.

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
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from wavegraph.nodes.forks import EndingForks, call_ending_forks
from wavegraph.nodes.program import is_async
from wavegraph.nodes.threads import in_thread

T = TypeVar("T")

Call: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]

TASKS: contextvars.ContextVar[set[asyncio.Task[Any]]] = contextvars.ContextVar("wavegraph_tasks")
"""Where the owner of a loop collects the tasks that nodes have on it."""


class Exited(RuntimeError):
    """Carries an exit, its cause, out of a loop that the exit itself would stop for everyone."""


def run_inline(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a coroutine that runs inline cannot suspend")


async def call_on_loop(function: Callable[[], Any]) -> Any:
    """Plain code gets a thread, so that it cannot block the loop."""
    with EndingForks():
        value = function() if is_async(function) else await _on_thread(function)
        return await value if inspect.isawaitable(value) else value


def _on_thread(function: Callable[[], T]) -> Awaitable[T]:
    return asyncio.wrap_future(in_thread(partial(call_ending_forks, function)))


def on_loop(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None) -> Future[T]:
    """Without a loop of the caller's, all async code of a process shares one, so that its clients can be reused."""

    async def run() -> T:
        if (tasks := TASKS.get(None)) is not None and (task := asyncio.current_task()):
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        try:
            with EndingForks():
                return await awaitable
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited(f"raised {error!r}") from error

    def close_if_unstarted() -> None:  # or Python warns that it was never awaited
        if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
            awaitable.close()

    def when_done(future: Future[T]) -> None:
        if future.cancelled() and not chosen.is_closed():
            chosen.call_soon_threadsafe(close_if_unstarted)

    with _LOCK:
        chosen = loop or _shared_loop(os.getpid(), 0)
    future = asyncio.run_coroutine_threadsafe(run(), chosen)
    future.add_done_callback(when_done)
    return future


def spare_loop() -> asyncio.AbstractEventLoop | None:
    """An async node that calls `Graph.run` blocks its shared loop, so the inner graph's nodes need the next one."""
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
    threading.Thread(target=loop.run_forever, name=f"wavegraph-loop-{pid}", daemon=True).start()
    return loop
