"""Has `ctx.task` run the user's Celery tasks, or stubs of them, inside the node. No broker or backend is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wavegraph.exceptions import InvalidInput
from wavegraph.nodes.context import TASK_STUBS


@contextmanager
def without_a_broker(stubs: Mapping[Any, Any] | None) -> Iterator[None]:
    """`stubs` gives, by task or by its name, a value, an exception or a function of the task's arguments."""
    if not isinstance(stubs, Mapping | None):
        raise InvalidInput(f"tasks must be a dict whose keys are Celery tasks, not {type(stubs).__name__}")
    token = TASK_STUBS.set({_name_of(task): _function_for(stub) for task, stub in (stubs or {}).items()})
    try:
        yield
    finally:
        TASK_STUBS.reset(token)


def _name_of(task: object) -> str:
    if not isinstance(name := getattr(task, "name", task), str):
        raise InvalidInput(f"a key of tasks must be a Celery task or its name, not {type(task).__name__}")
    return name


def _function_for(stub: Any) -> Callable[..., object]:
    is_error = isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException))

    def stand_in(*args: object, **kwargs: object) -> object:
        if is_error:
            raise stub
        return stub(*args, **kwargs) if callable(stub) else stub

    return stand_in
