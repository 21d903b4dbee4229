"""The node task: claim the ticket, run the visit, and store its outcome before Celery counts it for the chord."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.facts import Failed, Report
from wavegraph.model.values import Ref
from wavegraph.nodes import hooks
from wavegraph.nodes.failures import failure_of
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.store.database import Database
from wavegraph.store.leases import Claim, Lease, Leases
from wavegraph_workers.reading import Reader

logger = logging.getLogger("wavegraph")

T = TypeVar("T")


@dataclass
class Job:
    """A ticket that this process is working on."""

    lease: Lease
    visit: Visit | None = None
    awaited: bool = False
    reports: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class NodeTask:
    def __init__(self, database: Database, leases: Leases, programs: Mapping[str, Program]) -> None:
        """`programs` are by version."""
        self._leases = leases
        self._programs = programs
        self._reader = Reader(database, leases)
        self.jobs: dict[str, Job] = {}
        """By token."""

    def __call__(self, uid: str, ticket: int) -> bool | None:
        """Whether its outcome was accepted, or `None` if the ticket was not to be had."""
        job = Job(Lease(uid, ticket))
        self.jobs[job.lease.token] = job
        try:
            claim = _insist(partial(self._leases.claim, job.lease))
            if claim is None:
                return None
            delivery = self._perform(job, claim)
            return self._report(job, delivery.outcome, delivery.values, delivery.private)
        finally:
            del self.jobs[job.lease.token]

    def _perform(self, job: Job, claim: Claim) -> Delivery:
        try:
            order = claim.order
            job.awaited = order.awaited
            hooks.run_pending()
            inputs = _insist(partial(self._reader.inputs, job.lease.uid, order))
            job.visit = Visit(self._programs[claim.version], order, inputs, partial(self._report, job), portable=True)
        except Exception as error:
            return Delivery(Failed(work=claim.work, ticket=job.lease.ticket, failure=failure_of(error, ())))
        return job.visit.run()

    def _report(self, job: Job, report: Report, values: dict[Ref, str], private: dict[str, Any] | None = None) -> bool:
        with job.lock:  # a node's threads report one at a time, so that the numbers arrive in order
            job.reports += 1
            return _insist(
                partial(self._leases.report, job.lease, job.reports, report, values, private or {}, awaited=job.awaited)
            )


def _insist(operation: Callable[[], T]) -> T:
    """Work that is done is not thrown away because Redis is away or full."""
    has_warned = False
    while True:
        try:
            return operation()
        except RedisUnavailable as error:
            if not has_warned:
                logger.warning("%s. Trying again.", error)
            has_warned = True
            time.sleep(0.2)
