"""Runs one task: calls the node, checks what it returned, calls its router, and returns the outcome."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import json
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from wavegraph.blobs.access import Blobs
from wavegraph.exceptions import InvalidInput
from wavegraph.model.caching import CacheEntry, CacheSpec
from wavegraph.model.commands import Task
from wavegraph.model.facts import Asked, Failed, Outcome, Started, Succeeded
from wavegraph.model.limits import Limiter
from wavegraph.model.rows import Failure
from wavegraph.model.state import ENGINE_KEYS, Ref, Replace, is_private
from wavegraph.model.text import storable
from wavegraph.nodes.caching import keep_output, only_named, raise_if_unnamed, read_output, refuse_private
from wavegraph.nodes.calls import Call, call_on_loop, on_loop, run_inline
from wavegraph.nodes.context import Context, Execution, Position, ReportSink, Stopped
from wavegraph.nodes.django_db import is_configured, with_connections
from wavegraph.nodes.failure_log import log_failure
from wavegraph.nodes.failures import failure_of, presentable, redacted, release
from wavegraph.nodes.forks import NODE_LOOP, call_ending_forks
from wavegraph.nodes.inputs import Inputs, own_copy, own_model, private_values, shared_copy, shared_model
from wavegraph.nodes.isolation import isolated
from wavegraph.nodes.outputs import encode_item, encode_output
from wavegraph.nodes.program import Program, UserFunction, label_text
from wavegraph.nodes.threads import ThreadPool, in_thread
from wavegraph.values.encoding import check_keys, encode
from wavegraph.values.reducers import combine, misfit
from wavegraph.values.refs import new_handle, refer

T = TypeVar("T")


@dataclass(slots=True)
class Delivery:
    outcome: Outcome
    values: dict[Ref, str] = field(default_factory=dict)
    private: dict[str, Any] = field(default_factory=dict, repr=False)
    """The private values that the node set, by handle."""


class Visit:
    def __init__(
        self,
        program: Program,
        task: Task,
        inputs: Inputs,
        sink: ReportSink,
        loop: asyncio.AbstractEventLoop | None = None,
        *,
        portable: bool = False,
        limiter: Limiter | None = None,
        cache: CacheEntry | None = None,
        blobs: Blobs,
        start: Started | None = None,
    ) -> None:
        """`portable` says that private values leave this process, and so must be JSON. `start` is reported first."""
        self._program = program.at(task.path)
        self._root = program
        self._lists_mapped = program.lists_mapped(task.path)
        self._task = task
        self._inputs = inputs
        model, reducers = self._program.model, self._program.topology.reducers
        self._execution = Execution(task, inputs, sink, limiter, model, reducers, portable=portable, blobs=blobs)
        self._execution.cache = self._program.topology.runnable[task.node].cache if task.stage == "run" else None
        self._entry = cache
        self._start = start
        self._loop = loop
        self.is_plain = task.stage != "run" or self._program.is_plain(task.node)
        self._awaiting: Future[Any] | None = None
        self._queued: Future[Delivery] | None = None
        self._asyncio_task: asyncio.Task[Delivery] | None = None
        self._log_failure: Callable[[], None] | None = None
        self._values: dict[Ref, str] = {}
        self._private: dict[str, Any] = {}
        self._replaced = list(task.replaced)

    def run(self) -> Delivery:
        """Run the task on this thread."""
        return with_connections(lambda: run_inline(self._perform(self._call_blocking)))

    def start(self, deliver: Callable[[Delivery], None]) -> None:
        """Start an async node on the loop, or a plain one on a thread. `deliver` must not block."""
        if self.is_plain:
            in_thread(self._run_unless_stopped).add_done_callback(lambda done: self._finish(deliver, done.result))
        else:
            self._awaiting = on_loop(self._perform(call_on_loop), self._loop)
            self._awaiting.add_done_callback(lambda done: self._finish(deliver, lambda: done.result().result()))

    async def arun(self, threads: ThreadPool, context: contextvars.Context) -> Delivery:
        """Run an async node on this loop, or a plain one on one of `threads`, and wait until its code has ended."""
        if self.is_plain:
            self._queued = context.run(threads.submit, self._run_unless_stopped)
            running = asyncio.wrap_future(self._queued)
        else:
            loop = asyncio.get_running_loop()
            context.run(NODE_LOOP.set, loop)
            running = self._asyncio_task = loop.create_task(self._perform(call_on_loop), context=context)
        try:
            return await running
        except (asyncio.CancelledError, Stopped) as error:  # before its first line
            return self._without_result(error)
        finally:
            self._asyncio_task = None

    def stop(self) -> None:
        """Cancel async code. Plain code sees `ctx.cancelled`, and is unwound at its next `ctx.step` or `ctx.emit`."""
        self._execution.is_stopped = True
        if awaiting := self._awaiting or self._queued:
            awaiting.cancel()
        task, self._asyncio_task = self._asyncio_task, None  # A second cancel would interrupt the node's clean-up.
        if task:
            task.get_loop().call_soon_threadsafe(task.cancel)

    def _run_unless_stopped(self) -> Delivery:
        if self._execution.is_stopped:  # while it waited for its thread
            raise Stopped
        return self.run()

    def _finish(self, deliver: Callable[[Delivery], None], result: Callable[[], Delivery]) -> None:
        """Deliver the result, or a failure if there is none, as when the node's loop was shut down."""
        self._awaiting = None  # the future refers to this visit, and the cycle would keep the state in memory
        try:
            delivery = result()
        except BaseException as error:
            delivery = self._without_result(error)
        deliver(delivery)

    def _without_result(self, error: BaseException) -> Delivery:
        return Delivery(Failed(work=self._task.work, task_id=self._task.id, failure=failure_of(error, ())))

    async def _using_model(self, call: Call, function: Callable[..., T], *arguments: object) -> T:
        """Call what may run a state model's validators. They may use Django's ORM, which refuses to run on a loop."""
        if (self._program.model or self._root.model) and is_configured():
            return await call(partial(function, *arguments))  # type: ignore[no-any-return]
        return function(*arguments)

    async def _call_blocking(self, function: Callable[[], Any]) -> Any:
        try:
            value = call_ending_forks(function)
        except StopIteration as error:  # which a coroutine cannot pass on
            raise RuntimeError(f"raised {error!r}") from error
        if not inspect.isawaitable(value):
            return value
        self._awaiting = on_loop(value, self._loop)
        if self._execution.is_stopped:
            self._awaiting.cancel()
        return self._awaiting.result().resume()

    async def _perform(self, call: Call) -> Delivery:
        outcome: Outcome
        with Position(self._execution), isolated(self._task.traceparent, self._secrets):
            try:
                if self._start:
                    await call(partial(self._execution.report, self._start, {}))
                outcome = self._admit() if self._task.stage == "admit" else await self._run_and_route(call)
            except BaseException as error:
                outcome = self._failed(error)
            if self._execution.refusal:
                self._execution.asks.clear()
                outcome, self._values, self._private = self._failed(self._execution.refusal), {}, {}
            if self._log_failure:  # outside `except`, because Sentry may send local variables such as `error`
                self._log_failure()
        if self._execution.asks:  # even if the node wrapped or swallowed the `Suspended`
            outcome = Asked(asks=list(self._execution.asks.values()))
            self._values, self._private = self._execution.ask_values, self._execution.ask_private
        outcome.work, outcome.task_id = self._task.work, self._task.id
        return Delivery(outcome, self._values, self._private)

    def _admit(self) -> Succeeded:
        """Validate the input, and output the defaults of the keys that it left out."""
        return Succeeded(output=self._refs(self._program.defaults(self._inputs.state)))

    async def _run_and_route(self, call: Call) -> Succeeded:
        task, code = self._task, self._program.code[self._task.node]
        using_model: Callable[..., Awaitable[Any]] = partial(self._using_model, call)
        if task.is_handler:
            await call(await using_model(self._bind_handler, code.body))
            return Succeeded(output={})
        if hit := await read_output(self._entry, call):
            output, self._replaced = hit
        else:
            output = self._inputs.output if task.stage == "finish" else await self._call_body(call, using_model)
        if task.item is None:
            merged = self._as_merged(output)
            if self._program.model:
                await using_model(self._program.validate, merged, f"what {task.node!r} returned")
        if not hit:
            await keep_output(self._entry, call, self._execution, output, self._replaced)
        # The cache keeps every `Replace`, since an entry outlives a deploy that gives the key a reducer.
        replaced = [key for key in self._replaced if key in self._program.topology.reducers]
        succeeded = Succeeded(output=self._refs(output), replaced=replaced, cached=bool(hit))
        if code.router and task.item is None:
            try:
                succeeded.label = self._checked_labels(await call(await using_model(self._bind, code.router, merged)))
            except BaseException as error:
                succeeded.router_failure = self._record_failure(error, is_last=True, in_router=True)
        return succeeded

    async def _call_body(self, call: Call, using_model: Callable[..., Awaitable[Any]]) -> dict[str, str]:
        """Call the node's function, and return the JSON of each key that it set. An item's result has the key ""."""
        task, body, cache = self._task, self._program.code[self._task.node].body, self._execution.cache
        try:
            if task.item is not None:
                value = await call(await using_model(self._bind_item, body, task.node, task.item))
                return {"": await using_model(encode_item, self._root, task, value)}
            returned = await call(await using_model(self._bind, body, self._inputs.state, cache))
        except (KeyError, AttributeError) as error:
            raise_if_unnamed(error, self._inputs.state, cache)
            raise
        output: dict[str, str] = await using_model(self._check_output, returned)
        refuse_private(output, cache)
        return output

    def _checked_labels(self, returned: object) -> str | list[str]:
        if not isinstance(returned, list | tuple | set | frozenset):
            return self._checked_label(returned)
        labels = list(dict.fromkeys(map(self._checked_label, returned)))
        return labels if isinstance(returned, list | tuple) else sorted(labels)

    def _checked_label(self, label: object) -> str:
        """Return the label's text. An unknown label is redacted and cut short, because an error will quote it."""
        text = label_text(label)
        is_known = text in (self._program.topology.specs[self._task.node].routes or ())
        return text if is_known else storable(redacted(text, self._secrets()), 200)

    def _as_merged(self, output: dict[str, str]) -> dict[str, str]:
        """The snapshot with this node's output, and no sibling's. A reduced value that grows too large is refused."""
        merged = self._inputs.state | output
        for key, reducer in self._program.topology.reducers.items():
            if key in output and key not in self._replaced:
                parts = [json.loads(text) for text in (self._inputs.state.get(key, "null"), output[key])]
                if not any(
                    misfit(key, reducer, type(part)) for part in parts if part is not None
                ):  # the engine reports it
                    merged[key] = encode(combine(reducer, parts), key)
        return merged

    def _bind(self, function: UserFunction, texts: dict[str, str], cache: CacheSpec | None = None) -> Callable[[], Any]:
        state: object
        if function.model:
            state = own_model(texts, self._all_private(), function.model)
        else:
            state = own_copy(texts, self._all_private(), self._lists_mapped)
        return self._with_ctx(function, only_named(state, cache))

    def _bind_handler(self, function: UserFunction) -> Callable[[], Any]:
        """`on_end` takes the result. An undo takes what its visit took, with that visit's output in the state."""
        task, inputs = self._task, self._inputs
        if task.undoes is None:
            return self._with_ctx(function, own_copy(inputs.state, inputs.private) | json.loads(inputs.output[""]))
        if task.item is None:
            return self._bind(function, self._as_merged(inputs.output))
        return self._bind_item(function, task.undoes.node, task.item)

    def _bind_item(self, function: UserFunction, node: str, index: int) -> Callable[[], Any]:
        mapping = self._program.topology.specs[node].map
        assert mapping
        texts = self._inputs.state
        shared = shared_copy(texts, self._inputs.private)
        state = shared_model(texts, self._inputs.private, function.model) if function.model else shared
        arguments = [deepcopy(shared[mapping.over][index]), only_named(state, self._execution.cache)][
            : 1 + function.takes_state
        ]
        return self._with_ctx(function, *arguments)

    def _with_ctx(self, function: UserFunction, *arguments: object) -> Callable[[], Any]:
        if function.takes_ctx:
            return partial(function.call, *arguments, ctx=Context(self._execution))
        return partial(function.call, *arguments)

    def _check_output(self, returned: object) -> dict[str, str]:
        texts = {}
        for key, value in check_keys({} if returned is None else returned, "what a node returns").items():
            if isinstance(value, Replace):
                value = value.value
                self._replaced.append(key)
            if key in ENGINE_KEYS:
                if key not in self._inputs.state or value != json.loads(self._inputs.state[key]):
                    raise InvalidInput(f"{key!r} belongs to the engine, and a node cannot change it")
            elif is_private(key):
                texts[key] = new_handle()
                self._private[texts[key]] = json.loads(encode(value, key)) if self._execution.portable else value
            else:
                texts[key] = encode_output(self._root, self._task, key, value)
        return texts

    def _refs(self, texts: dict[str, str]) -> dict[str, Ref]:
        return {key: refer(text, self._values) for key, text in texts.items()}

    def _all_private(self) -> Mapping[str, Any]:
        return ChainMap(self._private, self._inputs.private)  # type: ignore[arg-type]

    def _failed(self, error: BaseException) -> Failed:
        if self._task.stage == "admit":
            return Failed(failure=Failure.untyped(storable(str(error), 2_000)), retryable=False)
        try:
            retryable = self._program.code[self._task.node].may_retry(error)
        except Exception as in_predicate:
            return Failed(failure=self._record_failure(in_predicate, is_last=True), retryable=False)
        is_last = not retryable or self._task.attempt > self._program.topology.runnable[self._task.node].retries
        return Failed(failure=self._record_failure(error, is_last=is_last), retryable=retryable)

    def _record_failure(self, error: BaseException, *, is_last: bool, in_router: bool = False) -> Failure:
        """Return the failure to store, and prepare its log record. A node that was stopped or has asked logs none."""
        failure, shown = failure_of(error, self._secrets()), presentable(error, self._secrets())

        def log() -> None:
            self._log_failure = None
            if not (self._execution.is_stopped or self._execution.asks):
                log_failure(self._task, failure, shown, is_last=is_last, in_router=in_router)
            release(shown)

        if shown is not error:
            release(error)
        self._log_failure = log
        return failure

    def _secrets(self) -> list[object]:
        given = private_values(self._inputs.state | self._inputs.output, self._inputs.private)
        return [*given.values(), *self._private.values(), *self._execution.secrets]
