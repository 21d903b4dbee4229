"""Holds back a run's tasks until they acquire their permits. A waiting task uses no thread, and its timeout is off."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterable
from uuid import uuid4

from wavegraph.model.commands import Task
from wavegraph.model.limits import Quota
from wavegraph.nodes.limits import ASK_AGAIN_SECONDS, LOCAL_LIMITER


class TaskLimiter:
    """Any thread may call `release`. Only the driver's may call the rest."""

    def __init__(self) -> None:
        self._name = uuid4().hex
        self._waiting: dict[int, Task] = {}
        self._queues: dict[Quota, deque[int]] = {}
        """Task ids, oldest first. A withdrawn task stays here until it reaches the front."""

    @property
    def next_poll(self) -> float:
        """When to call `admit` again. Nothing notifies this run when another run, or time, frees a permit."""
        return time.time() + ASK_AGAIN_SECONDS if self._waiting else math.inf

    def admit(self, tasks: Iterable[Task]) -> list[Task]:
        """Queue these tasks, and return all the queued ones that may start now."""
        admitted = []
        for task in tasks:
            if task.quota is None:
                admitted.append(task)
            else:
                self._waiting[task.id] = task
                self._queues.setdefault(task.quota, deque()).append(task.id)
        for quota, ids in list(self._queues.items()):
            while ids and (ids[0] not in self._waiting or LOCAL_LIMITER.acquire(quota, self._holder(ids[0]))):
                if head := self._waiting.pop(ids.popleft(), None):
                    admitted.append(head)
            if not ids:
                del self._queues[quota]
        return admitted

    def withdraw(self, task_id: int) -> None:
        """Drop a task that is waiting. One that has started keeps its permit until `release`."""
        if task := self._waiting.pop(task_id, None):
            self.release(task)

    def release(self, task: Task) -> None:
        if task.quota:
            LOCAL_LIMITER.release(task.quota, self._holder(task.id))

    def close(self) -> None:
        for task_id in list(self._waiting):
            self.withdraw(task_id)

    def _holder(self, task_id: int) -> str:
        return f"{self._name}/{task_id}"
