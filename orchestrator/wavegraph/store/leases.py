"""What a worker does in Redis: claim a task, report on it under its token, and keep its leases alive."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias, cast
from uuid import uuid4

from wavegraph.model.commands import TASK, Task
from wavegraph.model.facts import FACT, Fact, Journalled, Outcome, Report, Sent, Succeeded
from wavegraph.model.formats import NewerFormat
from wavegraph.model.limits import Limiter, Quota
from wavegraph.model.state import Ref
from wavegraph.model.text import printable
from wavegraph.store.database import Database, member
from wavegraph.store.permit_waiters import PermitWaiters, Waiter
from wavegraph.store.records import check_run_format
from wavegraph.values.encoding import dumps

logger = logging.getLogger("wavegraph")

LeaseStatus: TypeAlias = Literal["alive", "dead", "handed_back"]
"""What a worker says of one of its tasks: it is still running, its process died, or the worker is shutting down."""


@dataclass
class Lease:
    """One worker's try at one task. The token fences it: once another worker claims the task, the token is refused."""

    uid: str
    task_id: int
    token: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Claim:
    """A task that has been leased, still as JSON, so that a damaged one can be reported as its own failure."""

    version: str
    work: str
    text: str

    @property
    def task(self) -> Task:
        return TASK.load(self.text)


class Leases:
    def __init__(self, database: Database, worker: str, seconds: float) -> None:
        self._database = database
        self._worker = worker
        self._seconds = seconds
        self.waiters = PermitWaiters(database)

    def claim(self, lease: Lease) -> Claim | None:
        """`None` if the task has finished, was revoked, is another worker's, or has to wait for a shared limit."""
        reply = self._under(lease, "claim", worker=self._worker, pid=os.getpid())
        if reply is None:
            return None
        found, features, *claimed = reply
        if claimed:
            return Claim(*claimed)
        try:
            check_run_format(found, features)
        except NewerFormat as error:
            logger.error("run %s is left to a newer worker: %s", printable(lease.uid), error)
        return None

    def report(
        self,
        lease: Lease,
        number: int,
        report: Report,
        values: Mapping[Ref, str],
        private: Mapping[str, Any],
        *,
        awaited: bool = False,
    ) -> bool:
        """Store the lease's `number`th report, counting from 1. Returns False if its token is no longer valid."""
        # A success can wait for the rest of its chord, and no coordinator has to act on a journal entry.
        is_urgent = awaited if isinstance(report, Succeeded) else not isinstance(report, Journalled | Sent)
        reply = self._under(
            lease,
            "report",
            worker=self._worker,
            number=number,
            is_outcome=isinstance(report, Outcome),
            is_urgent=is_urgent,
            fact=FACT.dump(cast(Fact, report)),
            fact_format=report.format,
            values=values,
            private={handle: dumps(value) for handle, value in private.items()},
        )
        return bool(reply)

    def renew(self, verdicts: Mapping[str, LeaseStatus]) -> list[str]:
        """Renew or end the lease of each token. Returns the tokens whose tasks are no longer wanted."""
        return list(self._database.script("renew", worker=self._worker, lease_seconds=self._seconds, verdicts=verdicts))

    def acquire(self, lease: Lease, quota: Quota, call: str) -> str:
        """Request a permit for one call inside the lease's node. Returns "acquired", "waiting" or "missed"."""
        return str(self._under(lease, "acquire", call=call, quota=asdict(quota)))

    def release(self, lease: Lease, call: str) -> None:
        self._database.script("release", uid=lease.uid, task_id=lease.task_id, call=call)

    def limiter(self, lease: Lease, retry_forever: Callable[[Callable[[], Any]], Any]) -> Limiter:
        """The limiter for the calls of the lease's node. `retry_forever` carries each request through an outage."""
        return _LeasedLimiter(self, lease, retry_forever)

    def private(self, uid: str, names: Sequence[str]) -> dict[str, Any]:
        """Those of the run's private values that exist."""
        texts = self._database.command("HMGET", self._database.keys.private(uid), *names) if names else []
        return {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text is not None}

    def _under(self, lease: Lease, script: str, **parameters: Any) -> Any:
        return self._database.script(
            script, uid=lease.uid, task_id=lease.task_id, token=lease.token, lease_seconds=self._seconds, **parameters
        )


@dataclass
class _LeasedLimiter:
    leases: Leases
    lease: Lease
    retry_forever: Callable[[Callable[[], Any]], Any]
    waiters: dict[str, Waiter] = field(default_factory=dict)

    def acquire(self, quota: Quota, call: str) -> bool:
        if waiter := self.waiters.get(call):
            if waiter.must_check:
                self.retry_forever(partial(self.leases.waiters.check, waiter))
            waiter.notified.clear()  # before asking, so that a notification during the request is kept
        reply = self.retry_forever(partial(self.leases.acquire, self.lease, quota, call))
        if reply == "acquired":
            self._stop_waiting(call)
            return True
        request = member(self.lease.uid, f"{self.lease.task_id} {call}")
        waiter = self.waiters[call] = waiter or self.leases.waiters.add(quota.key, request, call)
        waiter.must_poll |= reply == "missed"
        return False

    def should_ask(self, call: str) -> bool:
        return self.waiters[call].should_ask()

    def release(self, quota: Quota, call: str) -> None:
        self._stop_waiting(call)
        self.retry_forever(partial(self.leases.release, self.lease, call))

    def _stop_waiting(self, call: str) -> None:
        if waiter := self.waiters.pop(call, None):
            self.leases.waiters.remove(waiter)
