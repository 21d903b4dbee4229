"""The Celery pool of `--pool asyncio`: each task is a coroutine on the loop that async nodes share."""

from __future__ import annotations

import asyncio
import gc
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from celery import signals, states
from celery.app.task import Context
from celery.concurrency import base

from wavegraph.broker.transport import log_dropped
from wavegraph.nodes.calls import shared_loop
from wavegraph.nodes.handover import Handover

_BasePool: Any = base.BasePool  # the stubs leave out all that we override

_YOUNG_OBJECTS = 20_000

_Request: TypeAlias = dict[str, Any]
_OnEnd: TypeAlias = Callable[[tuple[bool, None, float]], object]
"""It takes whether the task failed, its value, and its seconds."""


class AsyncioPool(_BasePool):  # type: ignore[misc]
    """Runs a task's `perform`, a coroutine function that returns whether its outcome was accepted.

    Celery's tracer calls a task and blocks until it returns, so `_trace` stands in for it. Our task has no retries,
    links or stored result, which leaves the signals.
    """

    body_can_be_buffer = True
    signal_safe = False

    def on_start(self) -> None:
        self._loop = shared_loop()
        self._handover = Handover(self._loop)
        self._running: set[asyncio.Task[None]] = set()
        _tune_garbage_collector()

    def on_stop(self) -> None:
        """Wait for the tasks that are running."""
        asyncio.run_coroutine_threadsafe(self._all_finished(), self._loop).result()

    def on_apply(
        self,
        target: object,
        args: tuple[Any, ...],
        kwargs: object,
        *,
        callback: _OnEnd,
        accept_callback: Callable[[int, float], object],
        **_: object,
    ) -> None:
        name, _id, request, *_body = args  # Celery has put the arguments of the body in the request.
        accept_callback(os.getpid(), time.monotonic())
        self._handover.call_soon(partial(self._start, self.app.tasks[name], request, callback))

    def _start(self, task: Any, request: _Request, callback: _OnEnd) -> None:
        running = self._loop.create_task(self._run(task, request, callback))
        self._running.add(running)

    async def _run(self, task: Any, request: _Request, callback: _OnEnd) -> None:
        began = time.monotonic()
        try:
            await _trace(task, request)
        except Exception as error:
            log_dropped(error)
        finally:
            self._running.discard(asyncio.current_task())
            callback((False, None, time.monotonic() - began))  # frees the slot

    async def _all_finished(self) -> None:
        if self._running:
            await asyncio.wait(self._running)


def _tune_garbage_collector() -> None:
    """Keep the collector from walking all that the imports made, and a batch of tasks that is about to end."""
    gc.collect()
    gc.freeze()
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)  # Zero has switched it off.


async def _trace(task: Any, request: _Request) -> None:
    args, kwargs = request["args"], request["kwargs"]
    about = {"task_id": request["id"], "task": task, "args": args, "kwargs": kwargs}
    _send(signals.task_prerun, task, request, **about)
    state: str = states.IGNORED
    try:
        if await task.perform(*args, **kwargs):
            state = states.SUCCESS
            _send(signals.task_success, task, request, result=None)
    finally:
        _send(signals.task_postrun, task, request, **about, retval=None, state=state)


def _send(signal: Any, task: Any, request: _Request, /, **arguments: object) -> None:
    """Handlers read `task.request`. It belongs to the thread, which all tasks share, so it is set for each signal."""
    if signal.receivers:
        task.request_stack.push(Context(request, called_directly=False))
        try:
            signal.send(sender=task, **arguments)
        finally:
            task.request_stack.pop()
