"""Holds back a run's orders until their limits have room. Waiting takes no thread, and none of a timeout."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from uuid import uuid4

from wavegraph.model.commands import Task
from wavegraph.model.limits import Quota
from wavegraph.nodes.limits import ASK_AGAIN_SECONDS, LOCAL_LIMITER


class TaskLimiter:
    """`release` may be called on any thread; the rest is for the driver's."""

    def __init__(self) -> None:
        self._name = uuid4().hex
        self._waiting: dict[int, Task] = {}
        self._lines: dict[Quota, deque[int]] = {}

    @property
    def patience(self) -> float | None:
        """How soon `admit` should be called again: other runs, and time itself, make room without a word."""
        return ASK_AGAIN_SECONDS if self._waiting else None

    def admit(self, tasks: Iterable[Task] = ()) -> list[Task]:
        """Those of these, and of the earlier ones, that may start now."""
        admitted = []
        for task in tasks:
            if task.quota is None:
                admitted.append(task)
            else:
                self._waiting[task.id] = task
                self._lines.setdefault(task.quota, deque()).append(task.id)
        for quota, line in list(self._lines.items()):
            while line and (line[0] not in self._waiting or LOCAL_LIMITER.acquire(quota, self._call(line[0]))):
                if head := self._waiting.pop(line.popleft(), None):
                    admitted.append(head)
            if not line:
                del self._lines[quota]
        return admitted

    def withdraw(self, task_ids: Iterable[int]) -> None:
        """Those that have started keep their places until they are released."""
        for task_id in task_ids:
            if task := self._waiting.pop(task_id, None):
                self.release(task)

    def release(self, task: Task) -> None:
        if task.quota:
            LOCAL_LIMITER.release(task.quota, self._call(task.id))

    def close(self) -> None:
        self.withdraw(list(self._waiting))

    def _call(self, task_id: int) -> str:
        return f"{self._name}/{task_id}"
