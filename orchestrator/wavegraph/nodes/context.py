"""A node's `ctx`, and the state of a running node that `ctx` and its helpers share."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any, Protocol
from uuid import UUID

from pydantic import BaseModel

from wavegraph.blobs.access import Blobs
from wavegraph.blobs.arguments import Content, Reference
from wavegraph.blobs.reading import AsyncBlobFile, BlobFile
from wavegraph.exceptions import DoNotRetry, WavegraphError
from wavegraph.model.asks import Ask
from wavegraph.model.blobs import Blob
from wavegraph.model.caching import CacheSpec
from wavegraph.model.codec import digest
from wavegraph.model.commands import Task
from wavegraph.model.facts import Emitted, Journalled, Report
from wavegraph.model.limits import Limiter
from wavegraph.model.rows import Usage
from wavegraph.model.signals import Signal
from wavegraph.model.state import Ref, State
from wavegraph.model.topology import Reducer
from wavegraph.nodes.blobs import NodePuts
from wavegraph.nodes.calls import call_on_loop
from wavegraph.nodes.children import Callee, run_child
from wavegraph.nodes.forks import refuse_in_fork
from wavegraph.nodes.handover import result_of
from wavegraph.nodes.inputs import Inputs
from wavegraph.nodes.receiving import receive
from wavegraph.nodes.sleeping import sleep_ask
from wavegraph.nodes.undoing import Undoing
from wavegraph.nodes.waiting import wait_for
from wavegraph.values.encoding import encode
from wavegraph.values.refs import refer
from wavegraph.values.submission import check_id


class ReportSink(Protocol):
    def report(self, report: Report, values: dict[Ref, str], /) -> bool:
        """Send the driver a report and the values that it refers to. Return False if the task should stop.

        A `Journalled` or a `Sent` is durable by the time this returns.
        """

    def send(self, report: Report, values: dict[Ref, str], /) -> Future[bool]:
        """`report` for an event loop. It does not block, and the future is done when `report` would have returned."""


class Stopped(BaseException):
    """Raised in a node that was cancelled or has timed out, so that it has no more effects."""


@dataclass(frozen=True)
class StepResult:
    """A step's value, with what is to be stored in the same write."""

    value: object
    usage: Usage | None = None
    streamed: list[object] | None = None


@dataclass(slots=True)
class Execution:
    """The state of one running task, shared by `ctx`, questions, limits and agents."""

    task: Task
    inputs: Inputs
    sink: ReportSink
    limiter: Limiter | None
    """`None` counts shared limits within this process."""
    model: type[BaseModel] | None
    """The graph's state model."""
    reducers: Mapping[str, Reducer] = field(default_factory=dict)
    is_stopped: bool = False
    asks: dict[str, Ask] = field(default_factory=dict)
    refusal: DoNotRetry | None = None
    """Why a wait was refused. It fails the node, whatever the node does next."""
    ask_values: dict[Ref, str] = field(default_factory=dict)
    ask_private: dict[Ref, Any] = field(default_factory=dict, repr=False)
    """The values and the private values that `asks` refer to."""
    portable: bool = False
    """Private values leave this process, and so must be JSON."""
    secrets: set[str] = field(default_factory=set, repr=False)
    """Texts to keep out of a failure, such as API keys."""
    cache: CacheSpec | None = None
    """The node's, which says what keys its function is given."""
    pid: int = field(default_factory=os.getpid)
    blobs: Blobs = field(default_factory=Blobs)

    def raise_if_stopped(self) -> None:
        self._stop_unless(not self.is_stopped)

    def report(self, report: Report, values: dict[Ref, str]) -> None:
        self._stop_unless(self.sink.report(self._as_own(report), values))

    async def areport(self, report: Report, values: dict[Ref, str]) -> None:
        self._stop_unless(await result_of(self.sink.send(self._as_own(report), values)))

    def _as_own(self, report: Report) -> Report:
        refuse_in_fork(self.pid)
        self.raise_if_stopped()
        report.work, report.task_id = self.task.work, self.task.id
        return report

    def _stop_unless(self, is_wanted: bool) -> None:
        if not is_wanted:
            self.is_stopped = True
            raise Stopped


class Position:
    """The execution and the `ctx.step` that the current code is in.

    Waits are numbered within their step, so that skipping a journalled step does not renumber the others.
    """

    def __init__(self, execution: Execution, step: str = "") -> None:
        self.execution = execution
        self.step = step
        self.asked = count()
        self._waits: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(count)

    def next_wait_id(self, kind: str, *names: str) -> str:
        """Waits on `ctx` are numbered within their kind and name, so that a deploy may add one before another."""
        number = next(self._waits[kind, *names])
        return digest(self.execution.task.identity, self.step, kind, names, number)[:16]

    def __enter__(self) -> None:
        self._token = POSITION.set(self)

    def __exit__(self, *_: object) -> None:
        POSITION.reset(self._token)
        del self._token  # the token refers to the context, which refers to this object


POSITION: ContextVar[Position] = ContextVar("wavegraph_position")

TASK_STUBS: ContextVar[Mapping[str, Callable[..., object]] | None] = ContextVar("wavegraph_task_stubs", default=None)
"""Set by the test kit. `ctx.task` then sends nothing: it calls the stub of that name, or runs the task in the node."""


def current_position(caller: str) -> Position:
    if (position := POSITION.get(None)) is None:
        raise WavegraphError(
            f"{caller} works only inside a node. A thread that the node starts needs the node's context: "
            "see contextvars.copy_context."
        )
    return position


def emitted(data: object) -> tuple[Emitted, dict[Ref, str]]:
    """The report of one `ctx.emit`, and the values that it refers to."""
    values: dict[Ref, str] = {}
    return Emitted(data=refer(encode(data, "data"), values)), values


class Context:
    """What a node or a router gets by naming a parameter `ctx`."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._puts: NodePuts | None = None
        self.run_id = execution.task.run_id
        self.node = execution.task.node
        self.visit = execution.task.visit
        self.attempt = execution.task.attempt
        self.item = execution.task.item
        """The item's index, in the body of a map."""
        self.idempotency_key = execution.task.identity
        """The same for every start of this visit, and for no other visit."""
        self.undoing = Undoing.of(execution.task, execution.inputs)
        """In an undo, the visit that is being undone. Elsewhere it is `None`."""

    @property
    def scheduled_for(self) -> datetime | None:
        """The time for which a schedule fired this run, in the schedule's zone. In any other run it is `None`."""
        time = self._execution.task.scheduled_for
        return time.as_datetime() if time else None

    @property
    def cancelled(self) -> bool:
        """True once the result is no longer wanted. Code that runs long on a thread should check this."""
        return self._execution.is_stopped

    def emit(self, data: object) -> None:
        """Send JSON to whoever follows the run, as a `NodeStreamEvent`."""
        self._execution.report(*emitted(data))

    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` once for this visit and journal its value. From then on `name` gives that value, in JSON form."""
        if not self._is_journalled(name):
            with Position(self._execution, name):
                text, fact, values = _journalled(name, fn(*args, **kwargs))
            self._execution.report(fact, values)
            self._execution.inputs.journal[name] = text
        return json.loads(self._execution.inputs.journal[name])

    async def astep(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step` for async nodes. `fn` may be async; if it is not, it gets a thread."""
        if not self._is_journalled(name):
            with Position(self._execution, name):
                text, fact, values = _journalled(name, await call_on_loop(partial(fn, *args, **kwargs)))
            await self._execution.areport(fact, values)
            self._execution.inputs.journal[name] = text
        return json.loads(self._execution.inputs.journal[name])

    def put(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        """Stream bytes, a path, a binary file or chunks of bytes to the blob store. State can hold the `Blob`."""
        return self._putting().put(content, name=name, content_type=content_type)

    async def aput(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        """`put` for async nodes. It takes async chunks too."""
        return await self._putting().aput(content, name=name, content_type=content_type)

    def open(self, blob: Reference) -> BlobFile:
        """Read a blob as a binary file, which can seek. It takes a `Blob`, its JSON form or its id."""
        return self._execution.blobs.open(blob)

    def aopen(self, blob: Reference) -> AsyncBlobFile:
        """`open` for async nodes, in `async with`."""
        return self._execution.blobs.aopen(blob)

    def sleep(self, duration: float | timedelta | None = None, *, until: datetime | None = None) -> None:
        """Stop this node for that many seconds, or until that time. It holds no slot, and then starts again."""
        wait_for(self._execution, sleep_ask(self._next_wait_id("sleep"), duration, until))

    def receive(
        self,
        *names: str,
        match: str | int | UUID | None = None,
        schema: Any = None,
        timeout: float | timedelta | None = None,
    ) -> Signal | None:
        """Stop this node until a signal with one of these names arrives. It then starts again, and gets the signal.

        With `match`, it also takes signals that were sent to that key. `schema` is a type or a JSON Schema for the
        value. After `timeout` seconds it returns `None`.
        """
        return receive(self._execution, partial(self._next_wait_id, "receive"), names, match, schema, timeout)

    def task(self, signature: object, timeout: float | timedelta | None = None) -> Any:
        """Send a task of your own Celery app, and return its value in JSON form, or raise `TaskFailed`.

        This node stops, holding no slot, and starts again once the task has ended.
        """
        from wavegraph.nodes.celery_tasks import call_task  # Celery is slow to import

        return call_task(self._execution, self._next_wait_id, signature, timeout)

    def call(self, graph: str | Callee, input: State | BaseModel | None = None, run_id: str | None = None) -> State:
        """Start a child run, once, and return its result, or raise `ChildFailed`. Cancelling this run cancels it.

        This node stops, holding no slot, and starts again once the child has ended.
        """
        result: State = run_child(self._execution, self._next_wait_id, "call", graph, input, run_id)
        return result

    def spawn(self, graph: str | Callee, input: State | BaseModel | None = None, run_id: str | None = None) -> str:
        """Start a child run that outlives this one, once, and return its id. This node starts again, as for `call`."""
        return str(run_child(self._execution, self._next_wait_id, "spawn", graph, input, run_id))

    def _putting(self) -> Blobs:
        self._puts = self._puts or NodePuts(self._execution.inputs.journal, self._execution.raise_if_stopped)
        return self._execution.blobs._put_by(self._puts)

    def _next_wait_id(self, kind: str, *names: str) -> str:
        if self.cancelled:
            raise Stopped
        position = current_position(f"ctx.{kind}")
        if position.execution is not self._execution:
            raise WavegraphError(f"ctx.{kind} was called with the ctx of another node")
        if self._puts:
            self._puts.journal_with(self.step)
        return position.next_wait_id(kind, *names)

    def _is_journalled(self, name: str) -> bool:
        if self.cancelled:
            raise Stopped
        return check_id(name, "a step's name") in self._execution.inputs.journal


def _journalled(name: str, value: object) -> tuple[str, Journalled, dict[Ref, str]]:
    """A step's value as JSON, the report that journals it, and the values that the report refers to."""
    result = value if isinstance(value, StepResult) else StepResult(value)
    text = encode(result.value, f"step({name!r})")
    values: dict[Ref, str] = {}
    fact = Journalled(name=name, value=refer(text, values), usage=result.usage)
    if result.streamed is not None:
        fact.streamed = [refer(encode(data, "data"), values) for data in result.streamed]
    return text, fact, values
