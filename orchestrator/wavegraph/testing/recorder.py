"""Records which of a graph's functions start in one simulated process, and what they return."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from wavegraph.exceptions import WavegraphError
from wavegraph.model.state import Replace, is_private
from wavegraph.model.text import full_name
from wavegraph.nodes.context import POSITION, Stopped
from wavegraph.nodes.program import Callees, Program, UserFunction, label_text
from wavegraph.values.encoding import encode

_STOP_SECONDS = 60


class Call(NamedTuple):
    """Identifies a call. A retry or a restart after an answer is a different call, since it needs no crash."""

    node: str
    is_router: bool
    identity: str
    attempt: int
    answers: int


class CallRecorder:
    def __init__(self) -> None:
        self.calls: dict[Call, str | None] = {}
        """What each returned or raised, and `None` for one that was cut off."""
        self._running: list[str] = []
        self._is_over = False
        self._changed = threading.Condition()

    def wrap_program(self, program: Program) -> Program:
        code = {
            name: replace(
                each,
                body=self.wrap_program(each.body) if isinstance(each.body, Program) else self._wrap(each.body, False),
                router=each.router and self._wrap(each.router, True),
            )
            for name, each in program.code.items()
        }
        return replace(program, code=code, callees=program.callees and self._wrap_callees(program.callees))

    def _wrap_callees(self, callees: Callees) -> Callees:
        return replace(callees, find=lambda *arguments: self.wrap_program(callees.find(*arguments)))

    def close(self) -> None:
        """Wait for running calls. Threads cannot be killed, and their effects must not reach the next process."""
        with self._changed:
            self._is_over = True
            if not self._changed.wait_for(lambda: not self._running, _STOP_SECONDS):
                problem = f"{self._running[0]!r} is still running {_STOP_SECONDS} s after it was stopped"
                raise WavegraphError(f"{problem}. Have it look at ctx.cancelled, or stub it.")

    def _wrap(self, function: UserFunction, is_router: bool) -> UserFunction:
        def plain(*args: Any, **kwargs: Any) -> Any:
            call = _current_call(is_router)
            with self._during(call):
                value = function.call(*args, **kwargs)
                if not inspect.isawaitable(value):
                    return self._returned(call, value)
                wrapped = awaited(call, lambda: value)
                if inspect.iscoroutine(value):  # a crash may come before it starts, and Python would warn
                    weakref.finalize(wrapped, value.close)
                return wrapped

        async def on_loop(*args: Any, **kwargs: Any) -> Any:
            return await awaited(_current_call(is_router), lambda: function.call(*args, **kwargs))

        async def awaited(call: Call, begin: Callable[[], Awaitable[Any]]) -> Any:
            with self._during(call):
                return self._returned(call, await begin())

        return replace(function, call=on_loop if function.is_async else plain)

    @contextmanager
    def _during(self, call: Call) -> Iterator[None]:
        with self._changed:
            if self._is_over:
                raise Stopped
            self._running.append(call.node)
            self.calls[call] = None
        try:
            yield
        except Exception as error:
            self.calls[call] = f"raised {type(error).__name__}: {error}"
            raise
        finally:
            with self._changed:
                self._running.remove(call.node)
                self._changed.notify_all()

    def _returned(self, call: Call, value: Any) -> Any:
        try:
            self.calls[call] = encode(None if POSITION.get().execution.task.is_handler else _shown(value), "output")
        except WavegraphError:  # the node is about to fail for this, in the engine's words
            self.calls[call] = "no JSON"
        return value


def _shown(value: Any) -> Any:
    """What a node or a router returned, without private keys, and in a form that JSON can hold."""
    if isinstance(value, set | frozenset):
        return sorted(map(label_text, value))
    if not isinstance(value, dict):
        return value
    public = {key: each for key, each in value.items() if not is_private(str(key))}
    return {key: {"Replace": each.value} if isinstance(each, Replace) else each for key, each in public.items()}


def _current_call(is_router: bool) -> Call:
    task = POSITION.get().execution.task
    return Call(full_name(task.path, task.node), is_router, task.identity, task.attempt, len(task.answers))
