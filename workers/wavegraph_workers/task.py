"""The node task: claim the ticket, run the visit, and store its outcome before Celery counts it for the chord."""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.facts import Failed, Report
from wavegraph.model.values import Ref
from wavegraph.nodes import hooks
from wavegraph.nodes.failures import failure_of
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.logs import logged_as
from wavegraph.store.database import Database
from wavegraph.store.endpoint import RECONNECT_SECONDS, Outage
from wavegraph.store.leases import Claim, Lease, Leases
from wavegraph_workers.pools import Job, Slots
from wavegraph_workers.reading import Reader

T = TypeVar("T")


class NodeTask:
    def __init__(
        self, database: Database, leases: Leases, programs: Mapping[str, Program], slots: Slots, outage: Outage
    ) -> None:
        """`programs` are by version."""
        self._leases = leases
        self._programs = programs
        self._slots = slots
        self._outage = outage
        self._reader = Reader(database, leases)
        self._is_closed = mmap.mmap(-1, 1)  # shared with pool children

    def close(self) -> None:
        """Claim nothing more. What a worker hands back may reach it again, in the moment before it exits."""
        self._is_closed[0] = True

    def __call__(self, uid: str, ticket: int) -> bool:
        """Whether it got the ticket and its outcome was accepted."""
        if self._is_closed[0]:
            return False
        job = Job(Lease(uid, ticket))
        with self._slots.holding(job):
            claim = self._insist(partial(self._leases.claim, job.lease))
            if claim is None:
                return False
            delivery = self._perform(job, claim)
            is_accepted = self._report(job, delivery.outcome, delivery.values, delivery.private)
        if not is_accepted:
            self._slots.disown(job)
        return is_accepted

    def _perform(self, job: Job, claim: Claim) -> Delivery:
        try:
            order = claim.order
            job.title, job.awaited = f"{order.node!r} of run {order.run_id!r}", order.awaited
            self._slots.announce(job)
            hooks.run_pending()
            inputs = self._insist(partial(self._reader.inputs, job.lease.uid, order))
            channel, places = partial(self._report, job), self._leases.places(job.lease, self._insist)
            job.visit = Visit(self._programs[claim.version], order, inputs, channel, portable=True, places=places)
        except Exception as error:
            return Delivery(Failed(work=claim.work, ticket=job.lease.ticket, failure=failure_of(error, ())))
        with logged_as(order):
            return job.visit.run()

    def _report(self, job: Job, report: Report, values: dict[Ref, str], private: dict[str, Any] | None = None) -> bool:
        with job.lock:  # a node's threads report one at a time, so that the numbers arrive in order
            job.reports += 1
            report_it = partial(self._leases.report, job.lease, job.reports, report, values, private or {})
            return self._insist(partial(report_it, awaited=job.awaited))

    def _insist(self, operation: Callable[[], T]) -> T:
        """Work that is done is not thrown away because Redis is away or full."""
        while True:
            try:
                return operation()
            except RedisUnavailable as error:
                self._outage.note(error)
                time.sleep(RECONNECT_SECONDS)
