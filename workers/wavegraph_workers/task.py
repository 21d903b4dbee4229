"""The node task: claim the lease, run the visit, and store its outcome, which counts it for its chord.

It is one coroutine for all pools, which leaves each wait to the pool's `Slots`. On prefork and threads these block.
"""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from functools import partial

from wavegraph.blobs.access import Blobs
from wavegraph.model.commands import Task
from wavegraph.model.facts import Failed
from wavegraph.nodes.calls import run_inline
from wavegraph.nodes.celery_calls import make_call
from wavegraph.nodes.failure_log import log_failure
from wavegraph.nodes.failures import failure_of, presentable
from wavegraph.nodes.hooks import StartHooks, pending_for
from wavegraph.nodes.inputs import private_values
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.logs import log_as
from wavegraph.store.blobs import BlobIndex
from wavegraph.store.cache import LeasedEntry
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.leases import Claim, Lease, Leases
from wavegraph_workers.inputs import InputReader
from wavegraph_workers.pools import Job, Slots
from wavegraph_workers.reports import Reporter


class NodeTask:
    def __init__(self, database: Database, leases: Leases, programs: Mapping[str, Program], slots: Slots) -> None:
        """`programs` are by version."""
        self.hooks = StartHooks()
        self._database = database
        self._catalog = Catalog(database)
        self._leases = leases
        self._programs = programs
        self._slots = slots
        self._deferred = sorted({node for program in programs.values() for node in slots.deferred(program)})
        self._reader = InputReader(database, leases)
        register = BlobIndex(database).register
        self._blobs = Blobs(register=lambda *blob: leases.batcher.blocking(partial(register, *blob)).result())
        self._is_closed = mmap.mmap(-1, 1)  # shared with pool children

    def close(self) -> None:
        """Stop claiming tasks. A task that this worker hands back could otherwise reach it again before it exits."""
        self._is_closed[0] = True

    def __call__(self, uid: str, task_id: int) -> bool:
        """`perform`, on slots that block."""
        return run_inline(self.perform(uid, task_id))

    async def perform(self, uid: str, task_id: int) -> bool:
        """Claim and run a task. Returns whether the claim succeeded and the outcome was accepted."""
        if self._is_closed[0]:
            return False
        job, wait = Job(Lease(uid, task_id)), self._slots.wait
        with self._slots.occupied_by(job):
            claim = await wait(self._leases.claim(job.lease, self._deferred))
            if claim is None:
                return False
            reporter = Reporter(job.lease, self._leases)
            delivery = await self._run(job, claim, reporter)
            if job.is_stopped:  # Its outcome must not count, even if a failover has undone what stopped it.
                await wait(self._leases.give_up(job.lease))
                return False
            is_accepted = await wait(reporter.send(delivery.outcome, delivery.values, delivery.private))
        if not is_accepted:
            self._slots.abandon(job)
        return is_accepted

    async def _run(self, job: Job, claim: Claim, reporter: Reporter) -> Delivery:
        task = spec = None
        try:
            task = claim.task
            if task.celery_call:
                return await self._call_celery(job, claim, task)
            job.title, reporter.awaited = f"{task.node!r} of run {task.run_id!r}", task.awaited
            self._slots.set_title(job)
            program = await self._program(claim.version)
            spec = program.topology.at(task.path).runnable.get(task.node)  # the check of a run's input has none
            await self._run_hooks([spec.queue] if spec else [])
            inputs = await self._slots.wait(self._reader.inputs(job.lease.uid, claim, task))
            limiter = self._leases.limiter(job.lease)
            cache = LeasedEntry(self._database, job.lease, task.cache, self._leases.batcher) if task.cache else None
            job.visit = Visit(
                program,
                task,
                inputs,
                reporter,
                portable=True,
                limiter=limiter,
                cache=cache,
                blobs=self._blobs,
                start=claim.start,
            )
        except Exception as error:
            failure = failure_of(error, ())
            if task and not task.celery_call:
                is_last = not spec or task.attempt > spec.retries
                log_failure(task, failure, presentable(error, ()), is_last=is_last)
            return Delivery(Failed(work=claim.work, task_id=job.lease.task_id, failure=failure))
        context = self.hooks.new_context()
        context.run(log_as, task)
        return await self._slots.run(job.visit, task, context)

    async def _call_celery(self, job: Job, claim: Claim, task: Task) -> Delivery:
        def read_secrets() -> list[object]:
            inputs = self._reader.inputs(job.lease.uid, claim, task).result()
            return list(private_values(inputs.state, inputs.private).values())

        job.title = f"a poll or revoke of a Celery task of run {task.run_id!r}"
        self._slots.set_title(job)
        await self._run_hooks([])
        return await self._slots.call(partial(self.hooks.new_context().run, make_call, task, read_secrets))

    async def _run_hooks(self, queues: list[str]) -> None:
        if pending_for(queues):
            await self._slots.call(partial(self.hooks.run_pending, queues))

    async def _program(self, version: str) -> Program:
        """The program of that version, or of the one that it is equivalent to."""
        if version not in self._programs:
            version = await self._slots.wait(self._leases.batcher.blocking(partial(self._catalog.canonical, version)))
        return self._programs[version]
