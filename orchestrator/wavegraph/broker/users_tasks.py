"""Sends, polls and revokes the tasks of the user's own Celery app, through that app's broker, routes and backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from celery import canvas, states
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend
from celery.backends.rpc import RPCBackend
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from wavegraph.broker.users_apps import app_of, apps_for, backend_of, find_app
from wavegraph.exceptions import InvalidInput
from wavegraph.model.asks import CeleryTask

BAD_ARGUMENTS = (TypeError, ValueError, EncodeError)
"""What `send` raises for a call that is wrong, whatever the state of the broker."""

_CHAIN = canvas._chain


class Progress(NamedTuple):
    """How far a task or a chain has come. If a task has failed, `name` and `task_id` are that one's."""

    name: str
    task_id: str
    state: str
    value: object = None
    """What it returned, or its exception."""
    traceback: str = ""

    @property
    def has_succeeded(self) -> bool:
        return self.state == states.SUCCESS

    @property
    def has_failed(self) -> bool:
        return self.state in states.PROPAGATE_STATES


class Sendable:
    """A copy of the user's signature, which is of one task or of a chain of them."""

    def __init__(self, signature: Any) -> None:
        if not isinstance(signature, canvas.Signature):
            raise InvalidInput(f"ctx.task takes a signature, such as add.s(1, 2), not {type(signature).__name__}")
        list(_steps_of(signature))  # It refuses a group before `clone` can consume the generator of one.
        copy: Any = signature.clone()
        self._signature = copy
        self._steps = list(_steps_of(self._signature))
        self.names: list[str] = [step.task for step in self._steps]
        if not self._steps:
            raise InvalidInput("ctx.task was given a chain with no task in it")
        self._app, *others = dict.fromkeys(map(app_of, self._steps))
        if others:
            raise InvalidInput("the tasks of a chain must all belong to one Celery app")
        if any("task_id" in each.options for each in (self._signature, *self._steps)):
            raise InvalidInput("ctx.task gives each attempt a task id of its own, so do not freeze it or set task_id")
        self._signature._app = self._app
        for step in self._steps:
            task = self._app.tasks.get(step.task)
            step._app, step._type = self._app, task
            is_ignored = task.ignore_result if task else self._app.conf.task_ignore_result
            if is_ignored or step.options.get("ignore_result") or self._signature.options.get("ignore_result"):
                raise InvalidInput(
                    f"the task {step.task!r} ignores its result, so ctx.task would never learn that it has ended. "
                    "Declare it with ignore_result=False, or call delay() in a ctx.step and do not wait."
                )

    @property
    def app_name(self) -> str:
        return self._app.main or ""

    @property
    def module(self) -> str:
        """Where the first task is defined, if this process has it."""
        task = self._app.tasks.get(self.names[0])
        return task.__module__ if task else ""

    @property
    def arguments(self) -> list[object]:
        """Without the options, in which an `eta` may differ at each start of the node."""
        return [[step.task, step.args, step.kwargs] for step in self._steps]

    @property
    def is_eager(self) -> bool:
        return bool(self._app.conf.task_always_eager)

    @property
    def result_lifetime(self) -> float | None:
        """The seconds for which the backend keeps a result, or `None` for ever."""
        expires = self._app.conf.result_expires
        return (expires.total_seconds() if isinstance(expires, timedelta) else float(expires or 0)) or None

    @property
    def delay(self) -> float:
        """The seconds for which its countdowns and etas hold it back."""
        seconds = 0.0
        for options in {id(each): each.options for each in (self._signature, *self._steps)}.values():
            if countdown := options.get("countdown"):
                seconds += max(countdown, 0)
            elif eta := options.get("eta"):
                moment = datetime.fromisoformat(eta) if isinstance(eta, str) else eta
                moment = moment if moment.tzinfo else moment.replace(tzinfo=self._app.timezone)
                seconds = max(seconds, (moment - self._app.now()).total_seconds())
        return seconds

    def check_app(self) -> None:
        """Refuse a task that cannot be sent, or whose result another process of ours could not find."""
        with _reading(self._app, "broker_url"):
            self._app.connection_for_write().release()  # This does not connect.
        for name in self.names:
            with _reading(self._app, "result_backend"):
                backend = backend_of(self._app, name)
            if isinstance(backend, DisabledBackend):
                raise InvalidInput(
                    f"the Celery app {self._app.main!r} of the task {name!r} has no result backend, so ctx.task cannot "
                    "learn its result. Set result_backend. If that is not your app, call set_default() on yours."
                )
            if isinstance(backend, RPCBackend):
                raise InvalidInput(
                    f"the Celery app {self._app.main!r} has the result backend rpc://, which gives a result only to "
                    "the process that sent the task. Use one that stores results, such as Redis or a database."
                )
        if apps_for(self.app_name, self.names[0]) != [self._app]:
            raise InvalidInput(
                f"several Celery apps are named {self._app.main!r}, so a worker could not tell which of them has the "
                f"result of {self.names[0]!r}. Give each a name of its own, as in Celery('shop')."
            )

    def send(self, ids: Sequence[str]) -> None:
        for step, task_id in zip(self._steps, ids, strict=True):
            step.set(task_id=task_id)
        with _without_subscribing(self._app.backend):
            self._signature.apply_async()

    def run_here(self, ids: Sequence[str], stubs: Mapping[str, Callable[..., object]]) -> Progress:
        """Run the tasks on this thread, each with the value of the one before. `stubs` replace some, by name."""
        earlier: tuple[object, ...] = ()
        for step, task_id in zip(self._steps, ids, strict=True):
            call = step.clone(earlier)
            if step.task in stubs:
                try:
                    progress = Progress(step.task, task_id, states.SUCCESS, stubs[step.task](*call.args, **call.kwargs))
                except Exception as error:
                    progress = Progress(step.task, task_id, states.FAILURE, error)
            elif step.task in self._app.tasks:
                result = call.apply(task_id=task_id, throw=False)
                progress = Progress(step.task, task_id, result.state, result.result, result.traceback or "")
            else:
                raise InvalidInput(f"the task {step.task!r} cannot run in this process, which has only its name")
            if not progress.has_succeeded:
                break
            earlier = (progress.value,)
        return progress


def poll(ask: CeleryTask) -> Progress:
    """Read the backend, without waiting. Raises whatever the backend does if it cannot be reached."""
    app = find_app(ask)
    *earlier, last = zip(ask.names, ask.ids, strict=True)
    progress = _read(app, *last)
    if not progress.has_succeeded:
        # Celery passes a failure on to the later tasks of a chain, but not a revoke or an expiry.
        for step in earlier:
            if (each := _read(app, *step)).has_failed:
                return each
    return progress


def revoke(ask: CeleryTask) -> None:
    """Tell the user's workers to skip the tasks. As with Celery's own default, one that is running is not killed."""
    app = find_app(ask)
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)  # A broadcast would try to connect for ever.
        app.control.revoke(ask.ids, connection=connection)


def _read(app: Any, name: str, task_id: str) -> Progress:
    try:
        # Not `get_task_meta`, which under `result_backend_always_retry` would hold our slot for as long as an outage.
        meta = backend_of(app, name)._get_task_meta_for(task_id)
    except (DecodeError, ContentDisallowed) as error:
        return Progress(name, task_id, states.FAILURE, error)
    return Progress(name, task_id, meta["status"], meta.get("result"), meta.get("traceback") or "")


def _steps_of(signature: Any) -> Iterator[Any]:
    if isinstance(signature, _CHAIN):
        for step in signature.tasks:
            yield from _steps_of(canvas.maybe_signature(step))
    elif signature.subtask_type:
        raise InvalidInput(
            f"ctx.task takes one task or a chain, and no {signature.subtask_type}. "
            "To run tasks side by side, call ctx.task in the items of a map, or in several nodes."
        )
    else:
        yield signature


@contextmanager
def _reading(app: Any, setting: str) -> Iterator[None]:
    """Replace the error for a URL that cannot be parsed, because it quotes the part that is often a password."""
    try:
        yield
    except ValueError:
        raise InvalidInput(
            f"the Celery app {app.main!r} cannot read its {setting}. Check the URL's port and options, and "
            "percent-encode its password."
        ) from None


@contextmanager
def _without_subscribing(backend: Any) -> Iterator[None]:
    """Keep the Redis backend from subscribing to the result of a task that is sent.

    Nothing here reads that connection, so Redis's replies would pile up, and both the send and `AsyncResult.__del__`
    would block while the backend is away. A thread that shares the backend still subscribes when it calls `get()`.

    Test: test_a_task_is_sent_and_awaited_while_the_backend_is_away.
    """
    if isinstance(backend, RedisBackend):
        vars(backend)["on_task_call"] = lambda producer, task_id: None
    try:
        yield
    finally:
        vars(backend).pop("on_task_call", None)
