"""`ctx.task` inside its node: it checks the call, sends the task once, and returns or raises what the task did."""

from __future__ import annotations

import asyncio
import json
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from wavegraph.broker.users_tasks import BAD_ARGUMENTS, Sendable
from wavegraph.exceptions import DoNotRetry, InvalidInput, TaskFailed
from wavegraph.model.asks import CeleryTask, Signature
from wavegraph.model.celery_tasks import RemoteError, Sending
from wavegraph.model.codec import digest
from wavegraph.model.facts import Sent
from wavegraph.model.state import Ref
from wavegraph.model.text import storable
from wavegraph.nodes.celery_calls import error_result, result_of
from wavegraph.nodes.context import TASK_STUBS, Execution
from wavegraph.nodes.django_db import with_connections
from wavegraph.nodes.inputs import private_values
from wavegraph.nodes.threads import in_thread
from wavegraph.nodes.waiting import wait_for
from wavegraph.values.encoding import encode

logger = logging.getLogger("wavegraph")

_DAY = 86_400
_LONGEST_TIMEOUT = 36_500 * _DAY
_LONGEST_PAUSE = 30


def call_task(execution: Execution, next_wait_id: Callable[..., str], signature: object, timeout: object) -> Any:
    sendable = Sendable(signature)
    runs_here = sendable.is_eager or TASK_STUBS.get() is not None
    if not runs_here:
        sendable.check_app()
    ask = _ask(execution, next_wait_id("task", *sendable.names), sendable, _seconds(timeout, sendable))
    result = json.loads(wait_for(execution, ask, partial(_send_once, execution, sendable, ask, runs_here=runs_here)))
    if "error" in result:
        error = RemoteError(**result["error"])
        message = f"the task {error.task!r} {error.problem}"
        if not error.retryable:
            raise DoNotRetry(message)
        raise TaskFailed(message, error.task, error.task_id, error.type, error.traceback)
    return result["value"]


def _ask(execution: Execution, wait_id: str, sendable: Sendable, timeout: float) -> CeleryTask:
    """The ids are new for each task of ours. Once they have been reported, a restart uses those of the report."""
    task, names = execution.task, sendable.names
    ids = [str(UUID(digest(task.run_id, wait_id, task.id, index), version=4)) for index in range(len(names))]
    return CeleryTask(
        kind="task",
        id=wait_id,
        signature=Signature(_shown(names, ""), digest(wait_id, _comparable(sendable.arguments))),
        timeout=timeout,
        app=sendable.app_name,
        module=sendable.module,
        names=names,
        ids=ids,
        longest_pause=min(_LONGEST_PAUSE, (sendable.result_lifetime or math.inf) / 4),
    )


def _send_once(execution: Execution, sendable: Sendable, ask: CeleryTask, *, runs_here: bool) -> CeleryTask:
    """Send the task, unless an earlier start of this attempt has. Returns what to wait for."""
    earlier = execution.task.sending.get(ask.id)
    if earlier and (earlier.is_sent or earlier.result):
        return earlier.ask
    shown = replace(ask.signature, text=_shown(ask.names, f"[{ask.task_id}]"))
    ask = earlier.ask if earlier else replace(ask, signature=shown)
    values: dict[Ref, str] = {}
    if runs_here:
        run = partial(sendable.run_here, ask.ids, TASK_STUBS.get() or {})
        # A task is plain code, which may use Django's ORM, and that refuses to run on an event loop's thread.
        progress = in_thread(partial(with_connections, run)).result() if asyncio._get_running_loop() else run()
        secrets = [*private_values(execution.inputs.state, execution.inputs.private).values(), *execution.secrets]
        sending = Sending(ask, is_sent=True, result=result_of(progress, secrets, values))
    else:
        execution.report(Sent(sending=Sending(ask), attempt=execution.task.attempt), {})
        sending = _send(sendable, ask, values)
    execution.report(Sent(sending=sending, attempt=execution.task.attempt), values)
    execution.task.sending[ask.id] = sending
    return ask


def _send(sendable: Sendable, ask: CeleryTask, values: dict[Ref, str]) -> Sending:
    """A failure of the broker becomes the wait's result, so that a node that catches it meets it again in a replay."""
    try:
        sendable.send(ask.ids)
    except BAD_ARGUMENTS:
        raise
    except Exception as error:
        kind = type(error).__name__  # Only the log has its text, which may hold the broker's address.
        logger.warning("cannot send the task %r: %s: %s", ask.name, kind, error)
        problem = f"could not be sent to the broker of the Celery app {ask.app!r}: {kind}"
        return Sending(ask, result=error_result(RemoteError(problem, ask.name, ask.task_id, kind), values))
    return Sending(ask, is_sent=True)


def _seconds(timeout: object, sendable: Sendable) -> float:
    if timeout is None:
        return sendable.delay + 0.9 * (sendable.result_lifetime or _DAY)
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_TIMEOUT:
        raise InvalidInput(f"timeout must be seconds or a timedelta, above 0 and up to 100 years, not {timeout!r}")
    return float(seconds)


def _shown(names: list[str], suffix: str) -> str:
    """As in Celery's logs, the id follows the name in brackets."""
    return f"ctx.task({storable(' | '.join(names), 200)}{suffix})"


def _comparable(value: object) -> str:
    """A text that is the same in every process for equal arguments. What has no JSON form counts only by its type."""
    if isinstance(value, dict):
        return f"{{{','.join(sorted(map(_comparable, value.items())))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(map(_comparable, value)))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_comparable, value))}]"
    if isinstance(value, str | bytes):
        return repr(value)
    try:
        return encode(value, "an argument")
    except InvalidInput:
        return type(value).__name__
