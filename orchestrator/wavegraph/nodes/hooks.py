"""Set-up that must happen once in each worker process, after any fork, and the context that it leaves for nodes."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, overload

from wavegraph.exceptions import InvalidInput
from wavegraph.nodes.calls import on_loop
from wavegraph.nodes.django_db import orm_thread, with_connections
from wavegraph.nodes.forks import call_ending_forks

Hook = TypeVar("Hook", bound=Callable[[], object])


@dataclass(frozen=True, eq=False)
class _Pending:
    call: Callable[[], object]
    queues: frozenset[str]
    """Empty for a hook that every worker runs."""


_pending: list[_Pending] = []


@overload
def on_worker_start(hook: Hook, *, queues: str | Iterable[str] | None = None) -> Hook: ...
@overload
def on_worker_start(*, queues: str | Iterable[str] | None = None) -> Callable[[Hook], Hook]: ...
def on_worker_start(
    hook: Hook | None = None, *, queues: str | Iterable[str] | None = None
) -> Hook | Callable[[Hook], Hook]:
    """Have `hook` called once in each worker process that runs nodes, before the first.

    With `queues`, only a worker that serves one of them calls it. An async hook runs on the loop that async nodes use.
    If a hook raises, the node that was about to run fails with that error, and the hook is tried again before the next.
    """
    names = [queues] if isinstance(queues, str) else list(queues or ())
    if queues is not None and not (names and all(isinstance(name, str) for name in names)):
        raise InvalidInput(f"on_worker_start: queues must be the names of one or more queues, not {queues!r}")

    def register(hook: Hook) -> Hook:
        if not callable(hook):
            raise InvalidInput(f'on_worker_start takes a function, not {hook!r}. Name queues as in queues=["gpu"].')
        _pending.append(_Pending(hook, frozenset(names)))
        return hook

    return register if hook is None else register(hook)


def pending_for(queues: Collection[str]) -> list[_Pending]:
    """The hooks for these queues that have not yet succeeded."""
    return [hook for hook in _pending[:] if not hook.queues or hook.queues.intersection(queues)]


def queues_named() -> set[str]:
    """Return the queues named by the hooks that have not run yet."""
    return {queue for hook in _pending for queue in hook.queues}


class StartHooks:
    """Runs the hooks in one process, and keeps the context variables that they set."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._context = contextvars.copy_context()

    def start(self, queues: Collection[str]) -> None:
        """Run the hooks for these queues, in the context that the calling thread has now."""
        self._context = contextvars.copy_context()
        self.run_pending(queues)

    def run_pending(self, queues: Collection[str]) -> None:
        """Run the hooks for these queues that have not yet succeeded."""
        while due := pending_for(queues):
            with self._lock:
                if due[0] in _pending:  # or another thread has run it meanwhile
                    context = self._context.copy()
                    context.run(with_connections, partial(_call, due[0].call))
                    self._context = context
                    _pending.remove(due[0])

    def new_context(self) -> contextvars.Context:
        """Return a copy of the context variables that the imports and the hooks have set."""
        return self._context.copy()


def _call(hook: Callable[[], object]) -> None:
    with orm_thread():
        if inspect.isawaitable(value := call_ending_forks(hook)):
            try:
                on_loop(value, None).result().resume()
            except (SystemExit, KeyboardInterrupt) as error:
                raise RuntimeError(f"raised {error!r}") from error
