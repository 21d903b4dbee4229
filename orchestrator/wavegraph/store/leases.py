"""What a worker does in Redis: claim a task, report on it under its token, and keep its leases alive.

All that a task does goes through the process's batcher, and so returns a `Reply` for a thread or a loop to wait on.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeAlias, TypeVar, cast
from uuid import uuid4

from wavegraph.model.commands import TASK, Task
from wavegraph.model.facts import FACT, Fact, Journalled, Outcome, Report, Sent, Started, Succeeded
from wavegraph.model.formats import NewerFormat
from wavegraph.model.limits import Quota
from wavegraph.model.state import Ref
from wavegraph.model.text import printable
from wavegraph.store.batcher import Batcher, Reply
from wavegraph.store.calls import Call
from wavegraph.store.ciphers import RunCipher
from wavegraph.store.database import Database, member, pairs
from wavegraph.store.endpoint import Outage
from wavegraph.store.permit_waiters import PermitWaiters, Waiter
from wavegraph.store.records import check_run_format
from wavegraph.store.shared_digests import SharedDigests, per_digests
from wavegraph.values import encryption
from wavegraph.values.blobs import blobs_in
from wavegraph.values.cache import ByteCache
from wavegraph.values.encoding import dumps

T = TypeVar("T")

logger = logging.getLogger("wavegraph")

_COST, _COST_OF_A_BYTE = 200, 0.01  # in microseconds of Redis's time, as `Call.cost` is

LeaseStatus: TypeAlias = Literal["alive", "dead", "handed_back"]
"""What a worker says of one of its tasks: it is still running, its process died, or the worker is shutting down."""


@dataclass
class Lease:
    """One worker's try at one task. The token fences it: once another worker claims the task, the token is refused."""

    uid: str
    task_id: int
    token: str = field(default_factory=lambda: uuid4().hex)
    cipher: RunCipher = field(default=RunCipher(""), compare=False)
    """The claim sets it."""


@dataclass(frozen=True)
class Preloaded:
    """The patches of one snapshot and some of its values, as they are stored, which came with a claim."""

    snapshot: str = ""
    rows: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[Ref, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Claim:
    """A task that has been leased, still as JSON, so that a damaged one can be reported as its own failure."""

    version: str
    work: str
    text: str
    decrypt: Callable[[str], str] = field(default=str, compare=False)
    preloaded: Preloaded = field(default=Preloaded(), compare=False)
    start: Started | None = None
    """The report to send before the node's first line, if the claim has not counted as its start."""

    @property
    def task(self) -> Task:
        return TASK.load(self.decrypt(self.text))


class Leases:
    def __init__(self, database: Database, worker: str, seconds: float, outage: Outage | None = None) -> None:
        """With an `outage` to note it in, each reply waits for as long as Redis is away or full."""
        self._database = database
        self._worker = worker
        self._seconds = seconds
        self._preloaded: ByteCache[Preloaded] = ByteCache(8 * 2**20)
        """The latest of each run. A snapshot is sent once, however many of its tasks this process claims."""
        self.batcher = Batcher(database, outage)
        self.waiters = PermitWaiters(database)
        self.digests = SharedDigests(database)

    def claim(self, lease: Lease, deferred: Sequence[str] = ()) -> Reply[Claim | None]:
        """`None` if the task has finished, was revoked, is another worker's, or has to wait for a shared limit.

        The claim is the node's start, unless its name is among `deferred`.
        """
        known = self._preloaded.get(lease.uid)
        process = {"worker": self._worker, "pid": os.getpid(), "key_ids": " ".join(encryption.key_ids())}
        decode = partial(self._claim_in, lease)
        return self._under(lease, "claim", decode, 0, known=known and known.snapshot, deferred=deferred, **process)

    def report(
        self,
        lease: Lease,
        number: int,
        report: Report,
        values: Mapping[Ref, str],
        private: Mapping[str, Any],
        *,
        awaited: bool = False,
    ) -> Reply[bool]:
        """Store the lease's `number`th report, counting from 1. The reply is False if its token is no longer valid."""
        # A success can wait for the rest of its chord, and no coordinator has to act on a start or a journal entry.
        is_urgent = awaited if isinstance(report, Succeeded) else not isinstance(report, Started | Journalled | Sent)
        fact, texts = FACT.dump(cast(Fact, report)), {handle: dumps(value) for handle, value in private.items()}
        return self._under(
            lease,
            "report",
            bool,
            sum(map(len, (fact, *values.values(), *texts.values()))) * _COST_OF_A_BYTE,
            worker=self._worker,
            number=number,
            is_outcome=isinstance(report, Outcome),
            is_urgent=is_urgent,
            fact=lease.cipher.encrypt(fact, "fact"),
            fact_format=report.format,
            values=lease.cipher.encrypt_values(values),
            private=lease.cipher.encrypt_private(texts),
            blobs=blobs_in(fact, *values.values(), *texts.values()),
        )

    def give_up(self, lease: Lease) -> Reply[None]:
        """End a lease whose task was stopped, with no outcome."""
        parameters = {"worker": self._worker, "lease_seconds": self._seconds, "verdicts": {lease.token: "dead"}}
        return self.batcher.submit(lease.token, Call("renew", parameters, _COST), _nothing)

    def renew(self, verdicts: Mapping[str, LeaseStatus]) -> list[str]:
        """Renew or end the lease of each token, behind no batch. Returns the tokens of tasks that are not wanted."""
        return list(self._database.script("renew", worker=self._worker, lease_seconds=self._seconds, verdicts=verdicts))

    def acquire(self, lease: Lease, quota: Quota, call: str, decode: Callable[[str], T]) -> Reply[T]:
        """Request a permit for one call inside the lease's node. `decode` gets "acquired", "waiting" or "missed"."""
        return self._under(lease, "acquire", decode, call=call, quota=asdict(quota))

    def release(self, lease: Lease, call: str) -> Reply[None]:
        parameters = {"uid": lease.uid, "task_id": lease.task_id, "call": call}
        return self.batcher.submit(lease.token, Call("release", parameters, _COST), _nothing)

    def limiter(self, lease: Lease) -> LeasedLimiter:
        return LeasedLimiter(self, lease)

    def private(self, uid: str, names: Sequence[str]) -> dict[str, Any]:
        """Those of the run's private values that exist. It blocks, unless there are no names."""
        if not names:
            return {}
        texts = self._database.command("HMGET", self._database.keys.private(uid), *names)
        return RunCipher.of(self._database, uid).private_values(names, texts)

    def _under(
        self, lease: Lease, script: str, decode: Callable[[Any], T], cost: float = 0, **parameters: Any
    ) -> Reply[T]:
        fence = {"uid": lease.uid, "task_id": lease.task_id, "token": lease.token, "lease_seconds": self._seconds}
        return self.batcher.submit(lease.token, Call(script, fence | parameters, _COST + cost), decode)

    def _claim_in(self, lease: Lease, reply: list[Any] | None) -> Claim | None:
        match reply:
            case [_, features, version, work, text, inputs, is_deferred]:
                lease.cipher = RunCipher.with_features(lease.uid, features)
                decrypt = partial(lease.cipher.decrypt_task, lease.task_id)
                start = Started(worker=self._worker) if is_deferred else None
                return Claim(version, work, text, decrypt, self._preloaded_in(lease.uid, *inputs), start)
            case [found, features]:
                try:
                    check_run_format(found, features)
                except NewerFormat as error:
                    logger.error("run %s is left to %s worker: %s", printable(lease.uid), error.left_to, error)
        return None

    def _preloaded_in(self, uid: str, snapshot: str, *given: list[str]) -> Preloaded:
        if given:
            preloaded = Preloaded(snapshot, *map(pairs, given))
            self._preloaded.put(uid, preloaded, sum(map(len, chain(*given))))
            return preloaded
        known = self._preloaded.get(uid)
        return known if known and known.snapshot == snapshot else Preloaded()


def _nothing(_: object) -> None:
    pass


@dataclass
class LeasedLimiter:
    """The `Limiter` for the calls of one lease's node. A loop awaits `request` and `withdraw` instead of blocking."""

    leases: Leases
    lease: Lease
    waiters: dict[str, Waiter] = field(default_factory=dict)

    def acquire(self, quota: Quota, call: str) -> bool:
        return self.request(quota, call).result()

    def release(self, quota: Quota, call: str) -> None:
        self.withdraw(quota, call).result()

    def should_ask(self, call: str) -> bool:
        return self.waiters[call].should_ask()

    def watch(self, call: str, wake: Callable[[], object]) -> None:
        self.waiters[call].wake = wake

    def request(self, quota: Quota, call: str) -> Reply[bool]:
        waiter, must_look_up = self.waiters.get(call), encryption.key_ids() and per_digests([quota])
        if not (must_look_up or (waiter and waiter.must_check)):
            return self._ask(quota, call)

        def check_and_ask() -> bool:
            if waiter and waiter.must_check:
                self.leases.waiters.check(waiter)
            return self._ask(self.leases.digests.stored_quota(quota), call).result()

        return self.leases.batcher.blocking(check_and_ask)

    def withdraw(self, quota: Quota, call: str) -> Reply[None]:
        """Release the permit, or the request for it. The reply to the last `request` must have come."""
        self._stop_waiting(call)
        return self.leases.release(self.lease, call)

    def _ask(self, quota: Quota, call: str) -> Reply[bool]:
        if waiter := self.waiters.get(call):
            waiter.notified.clear()  # before asking, so that a notification during the request is kept
        return self.leases.acquire(self.lease, quota, call, partial(self._note_reply, quota, call))

    def _note_reply(self, quota: Quota, call: str, reply: str) -> bool:
        if reply == "acquired":
            self._stop_waiting(call)
            return True
        if call not in self.waiters:
            request = member(self.lease.uid, f"{self.lease.task_id} {call}")
            self.waiters[call] = self.leases.waiters.add(quota.key, request, call)
        self.waiters[call].must_poll |= reply == "missed"
        return False

    def _stop_waiting(self, call: str) -> None:
        if waiter := self.waiters.pop(call, None):
            self.leases.waiters.remove(waiter)
