"""The Celery pool of `--pool asyncio`: each task is a coroutine on the loop that async nodes share."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import signals, states
from celery.app.task import Context
from celery.concurrency import base
from kombu.serialization import loads

from wavegraph.broker.transport import log_dropped
from wavegraph.nodes.calls import shared_loop
from wavegraph.nodes.handover import Handover

_BasePool: Any = base.BasePool  # the stubs leave out all that we override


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

    def on_stop(self) -> None:
        """Wait for the tasks that are running."""
        asyncio.run_coroutine_threadsafe(self._all_finished(), self._loop).result()

    def on_apply(
        self,
        target: object,
        args: tuple[Any, ...],
        kwargs: object,
        *,
        callback: Callable[[tuple[bool, None, float]], object],
        accept_callback: Callable[[int, float], object],
        **_: object,
    ) -> None:
        name, _id, headers, body, content_type, encoding = args
        *_arguments, options = (
            loads(body, content_type, encoding, accept=["application/json"]) if content_type else body
        )
        request = Context(headers, called_directly=False, **options or {})
        accept_callback(os.getpid(), time.monotonic())
        self._handover.call_soon(partial(self._start, self.app.tasks[name], request, callback))

    def _start(self, task: Any, request: Context, callback: Callable[[tuple[bool, None, float]], object]) -> None:
        async def run() -> None:
            began = time.monotonic()
            try:
                await _trace(task, request)
            except Exception as error:
                log_dropped(error)
            finally:
                self._running.discard(running)
                callback((False, None, time.monotonic() - began))  # frees the slot

        self._running.add(running := self._loop.create_task(run()))

    async def _all_finished(self) -> None:
        if self._running:
            await asyncio.wait(self._running)


async def _trace(task: Any, request: Any) -> None:
    about = {"task_id": request.id, "task": task, "args": request.args, "kwargs": request.kwargs}
    _send(signals.task_prerun, task, request, about)
    state: str = states.IGNORED
    try:
        if await task.perform(*request.args, **request.kwargs):
            state = states.SUCCESS
            _send(signals.task_success, task, request, {"result": None})
    finally:
        _send(signals.task_postrun, task, request, about | {"retval": None, "state": state})


def _send(signal: Any, task: Any, request: Context, arguments: dict[str, Any]) -> None:
    """Handlers read `task.request`. It belongs to the thread, which all tasks share, so it is set for each signal."""
    if signal.receivers:
        task.request_stack.push(request)
        try:
            signal.send(sender=task, **arguments)
        finally:
            task.request_stack.pop()
