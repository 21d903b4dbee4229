"""The node task: claim the ticket, run the visit, and store its outcome before Celery counts it for the chord."""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.commands import Order
from wavegraph.model.facts import Failed
from wavegraph.nodes.failure_log import log_failure
from wavegraph.nodes.failures import failure_of, presentable
from wavegraph.nodes.hooks import StartHooks
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.logs import logged_as
from wavegraph.store.database import Database
from wavegraph.store.endpoint import RECONNECT_SECONDS, Outage
from wavegraph.store.leases import Claim, Lease, Leases
from wavegraph_workers.pools import Job, Slots
from wavegraph_workers.reading import Reader
from wavegraph_workers.reports import Reporter

T = TypeVar("T")


class NodeTask:
    def __init__(
        self, database: Database, leases: Leases, programs: Mapping[str, Program], slots: Slots, outage: Outage
    ) -> None:
        """`programs` are by version."""
        self.hooks = StartHooks()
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
            report = Reporter(job.lease, self._leases, self._insist)
            delivery = self._perform(job, claim, report)
            is_accepted = report(delivery.outcome, delivery.values, delivery.private)
        if not is_accepted:
            self._slots.disown(job)
        return is_accepted

    def _perform(self, job: Job, claim: Claim, report: Reporter) -> Delivery:
        order = spec = None
        try:
            order = claim.order
            job.title, report.awaited = f"{order.node!r} of run {order.run_id!r}", order.awaited
            self._slots.announce(job)
            program = self._programs[claim.version]
            spec = program.topology.at(order.path).specs.get(order.node)  # the check of a run's input has none
            self.hooks.run_pending([spec.queue] if spec else [])
            inputs = self._insist(partial(self._reader.inputs, job.lease.uid, order))
            places = self._leases.places(job.lease, self._insist)
            job.visit = Visit(program, order, inputs, report, portable=True, places=places)
        except Exception as error:
            failure = failure_of(error, ())
            if order:
                is_last = not spec or order.attempt > spec.retries
                log_failure(order, failure, presentable(error, ()), is_last=is_last)
            return Delivery(Failed(work=claim.work, ticket=job.lease.ticket, failure=failure))
        return self.hooks.new_context().run(_run, job.visit, order)

    def _insist(self, operation: Callable[[], T]) -> T:
        """Work that is done is not thrown away because Redis is away or full."""
        while True:
            try:
                return operation()
            except RedisUnavailable as error:
                self._outage.note(error)
                time.sleep(RECONNECT_SECONDS)


def _run(visit: Visit, order: Order) -> Delivery:
    with logged_as(order):
        return visit.run()
