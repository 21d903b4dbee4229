"""Polls or revokes a task of the user's Celery app, for both drivers. It runs no node."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from concurrent.futures import wait
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from wavegraph.broker import users_tasks
from wavegraph.broker.users_tasks import Progress
from wavegraph.exceptions import InvalidInput, WavegraphError
from wavegraph.model.celery_tasks import RemoteError, Result
from wavegraph.model.commands import Task
from wavegraph.model.facts import Called
from wavegraph.model.state import Ref
from wavegraph.model.text import storable
from wavegraph.nodes.django_db import with_connections
from wavegraph.nodes.failures import redactor
from wavegraph.nodes.threads import in_thread
from wavegraph.nodes.visit import Delivery
from wavegraph.values.encoding import dumps, encode
from wavegraph.values.refs import refer

T = TypeVar("T")

logger = logging.getLogger("wavegraph")

_LONGEST_CALL = 10
"""In seconds. The user's backend or broker may have no socket timeout."""


def make_call(task: Task, read_secrets: Callable[[], Collection[object]]) -> Delivery:
    """`read_secrets` gives the node's private values. It is called only if there is an error to keep them out of."""
    call, fact = task.celery_call, Called(work=task.work, task_id=task.id)
    assert call
    values: dict[Ref, str] = {}
    try:
        if call.action == "revoke":
            _within_time(partial(users_tasks.revoke, call.ask))
        else:
            progress = _within_time(partial(users_tasks.poll, call.ask))
            fact.state = storable(str(progress.state), 50)
            if progress.has_succeeded or progress.has_failed:
                fact.result = result_of(progress, read_secrets() if progress.has_failed else (), values)
    except (Exception, SystemExit) as error:
        # Only the log has the text of another library's error, which may hold an address.
        fact.problem = str(error) if isinstance(error, WavegraphError) else type(error).__name__
        about = (call.action, call.ask.name, call.ask.task_id, type(error).__name__, error)
        logger.warning("cannot %s the task %s[%s]: %s: %s", *about, extra={"run_id": task.run_id})
    return Delivery(fact, values)


def _within_time(call: Callable[[], T]) -> T:
    """Make the call on another thread, which is left behind if it hangs."""
    future = in_thread(partial(with_connections, call))
    if not wait([future], _LONGEST_CALL).done:
        raise TimeoutError(f"no reply within {_LONGEST_CALL} s")
    return future.result()


def result_of(progress: Progress, secrets: Collection[object], values: dict[Ref, str]) -> Result:
    """The result of a task that has ended. Its text is added to `values`."""
    name, task_id, state, value, traceback = progress
    if progress.has_succeeded:
        try:
            return Result(refer(f'{{"value":{encode(value, "its value")}}}', values))
        except InvalidInput as error:  # Another attempt would only repeat the task's effect.
            problem = f"has succeeded, but {storable(str(error), 2_000)}"
            return error_result(RemoteError(problem, name, task_id, "InvalidInput", retryable=False), values)
    redact, kind = redactor(secrets), type(value).__name__ if isinstance(value, BaseException) else state
    problem = storable(redact(f"failed: {kind}: {value or ''}".removesuffix(": ")), 2_000)
    return error_result(RemoteError(problem, name, task_id, kind, storable(redact(str(traceback)), 20_000)), values)


def error_result(error: RemoteError, values: dict[Ref, str]) -> Result:
    return Result(refer(dumps({"error": asdict(error)}), values), is_error=True)
