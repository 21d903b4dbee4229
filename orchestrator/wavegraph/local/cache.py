"""Holds back a run's tasks while another task computes their entries of the cache. A waiting task uses no thread."""

from __future__ import annotations

import math
from collections.abc import Iterable

from wavegraph.local.clock import Clock
from wavegraph.model.commands import Task
from wavegraph.nodes.limits import ASK_AGAIN_SECONDS
from wavegraph.nodes.local_cache import LocalCache, LocalEntry


class TaskCache:
    """Any thread may call `release`. Only the driver's may call the rest."""

    def __init__(self, cache: LocalCache, clock: Clock) -> None:
        self._waiting: dict[int, Task] = {}
        self.entries: dict[int, LocalEntry] = {}
        """Of the tasks that have been let in, by id."""
        self._cache = cache
        self._clock = clock

    @property
    def pause(self) -> float:
        """The seconds until `admit` should be called again. Nothing notifies this run when another stores an entry."""
        return ASK_AGAIN_SECONDS if self._waiting else math.inf

    def admit(self, tasks: Iterable[Task]) -> list[Task]:
        """Return those of these and of the waiting tasks that may go on. One that has a hit needs no permit."""
        admitted = []
        for task in [*self._waiting.values(), *tasks]:
            if task.cache:
                if (entry := self._cache.open(task.cache, self._clock.now)) is None:
                    self._waiting[task.id] = task
                    continue
                self._waiting.pop(task.id, None)
                self.entries[task.id] = entry
                task.quota = task.quota if entry.text is None else None
            admitted.append(task)
        return admitted

    def withdraw(self, task_id: int) -> None:
        """Drop a task that was stopped. If its code runs on, another task computes the entry all the same."""
        self._waiting.pop(task_id, None)
        self.release(task_id)

    def release(self, task_id: int) -> None:
        if entry := self.entries.pop(task_id, None):
            self._cache.close(entry)

    def close(self) -> None:
        for task_id in [*self._waiting, *self.entries.copy()]:
            self.withdraw(task_id)
