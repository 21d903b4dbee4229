"""Reading where tasks are, for `explain` and the metrics. `lua/lib/tasks.lua` writes what is read here."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import Codec, stored_as
from wavegraph.model.limits import Quota
from wavegraph.model.routing import PRIORITY_SEPARATOR, TaskStatus, priority_queues
from wavegraph.store.database import Database, member
from wavegraph.store.shared_digests import with_plain_label


@dataclass(frozen=True)
class TaskState:
    status: Annotated[TaskStatus | None, stored_as("state")]
    """`None` once the task has reported its outcome."""
    queue: str = ""
    """The broker's queue."""
    priority_queue: Annotated[str, stored_as("line")] = ""
    worker: str = ""
    since: float = 0
    """When the worker claimed it."""
    quota: Quota | None = None
    awaits_entry: bool = False
    """It waits for another task to compute its entry of the cache, and not for its `quota`."""
    backlog: str | None = None
    """The graph in whose backlog it waits, because of a pause."""


@dataclass(frozen=True)
class Backlog:
    depth: int = 0
    since: float | None = None
    """When its oldest task was sent."""


_TASK_STATE: Codec[TaskState] = Codec(TaskState, "a task's state")


class Queues:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def backlogs(self) -> dict[str, Backlog]:
        """The tasks that no worker has claimed, by broker queue."""
        busy = self._database.command("SMEMBERS", self._keys.busy_queues())
        found = {}
        for queue in sorted({name.partition(PRIORITY_SEPARATOR)[0] for name in busy}):
            keys = [self._keys.unclaimed(name) for name in priority_queues(queue)]
            depths = self._database.pipeline(("ZCARD", key) for key in keys)
            heads = self._database.pipeline(("ZRANGE", key, 0, 0, "WITHSCORES") for key in keys)
            if stamps := [float(head[1]) for head in heads if head]:
                found[queue] = Backlog(sum(depths), min(stamps))
        return found

    def lease_counts(self, workers: Sequence[str]) -> list[int]:
        """How many leases each worker holds."""
        return self._database.pipeline(("HLEN", self._keys.worker_leases(worker)) for worker in workers)

    def task_states(self, uid: str, task_ids: Sequence[int]) -> dict[int, TaskState]:
        """Leaves out the tasks that have reported their outcome, and those whose state is damaged."""
        texts = self._database.command("HMGET", self._keys.task_states(uid), *task_ids) if task_ids else []
        found = {}
        for task_id, text in zip(task_ids, texts, strict=True):
            with suppress(DamagedRecord):
                state = _TASK_STATE.load(text or "")
                found[task_id] = replace(state, quota=with_plain_label(state.quota)) if state.quota else state
        return found

    def ahead_of(self, uid: str, task_id: int, state: TaskState) -> int:
        """How many tasks of its queue will be served before this one, unless more urgent ones arrive."""
        names = priority_queues(state.queue)
        urgent = [("ZCARD", self._keys.unclaimed(name)) for name in names[: names.index(state.priority_queue)]]
        rank = ("ZRANK", self._keys.unclaimed(state.priority_queue), member(uid, task_id))
        return sum(count or 0 for count in self._database.pipeline([*urgent, rank]))
