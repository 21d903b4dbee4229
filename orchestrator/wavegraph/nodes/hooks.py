"""Set-up that must happen once in each worker process, after any fork."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from typing import TypeVar

from wavegraph.nodes.calling import on_loop

Hook = TypeVar("Hook", bound=Callable[[], object])

_pending: list[Callable[[], object]] = []
_lock = threading.Lock()


def on_worker_start(hook: Hook) -> Hook:
    """Have `hook` called once in each worker process that runs nodes, before the first.

    An async hook runs on the loop that async nodes use. If a hook raises, the node at hand fails with that error, and
    the hook is tried again before the next.
    """
    _pending.append(hook)
    return hook


def run_pending() -> None:
    with _lock:
        while _pending:
            if inspect.isawaitable(value := _pending[0]()):
                on_loop(value, None).result()
            del _pending[0]
