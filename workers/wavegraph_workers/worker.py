"""A worker's process: Celery's own worker around one task, with a heartbeat beside it and a drain at the end."""

from __future__ import annotations

import io
import logging
import os
import shutil
import signal
import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from multiprocessing.util import get_temp_dir
from typing import Any, Literal, TypeAlias

import psutil
from celery import _state, signals
from celery.app.trace import setup_worker_optimizations
from celery.exceptions import Ignore
from celery.worker import state as worker_state

from wavegraph.broker.app import App, disconnect_django_fixup
from wavegraph.broker.consumer import Consumer, NodeRequest, ProcessPool
from wavegraph.broker.messages import NODE_TASK
from wavegraph.broker.transport import log_dropped
from wavegraph.exceptions import ConfigurationError, RedisUnavailable
from wavegraph.graph.builder import Graph, program_of
from wavegraph.model.formats import check_format
from wavegraph.model.routing import queue_name
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import Topology
from wavegraph.nodes import django_db, hooks
from wavegraph.nodes.calls import run_inline, shared_loop
from wavegraph.observe.tracing import tracer
from wavegraph.settings import Settings, published
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint
from wavegraph.store.leases import Leases
from wavegraph.store.members import Member
from wavegraph.store.schedules import ScheduleDeclaration
from wavegraph_workers.asyncio_pool import AsyncioPool
from wavegraph_workers.children import NodeChildren
from wavegraph_workers.heartbeat import Heartbeat
from wavegraph_workers.inheritance import prepare_to_fork
from wavegraph_workers.monkey_patching import refuse_monkey_patching
from wavegraph_workers.pools import Coroutines, Processes, Slots, Threads, kill_all
from wavegraph_workers.task import NodeTask
from wavegraph_workers.watchdog import Watchdog

logger = logging.getLogger("wavegraph")

Pool: TypeAlias = Literal["prefork", "threads", "asyncio"]

_POOL_CLASSES = {"prefork": ProcessPool, "threads": "threads", "asyncio": AsyncioPool}


class Worker:
    def __init__(
        self,
        graphs: Iterable[Graph],
        settings: Settings,
        *,
        pool: Pool,
        concurrency: int,
        fewest: int | None = None,
        threads: int = 1,
        queues: Collection[str] = (),
    ) -> None:
        """With no `queues` it serves all of them.

        With `fewest`, a prefork pool shrinks to that size when idle. An asyncio pool has `threads` for plain nodes.
        """
        programs = {program.topology.version: program for program in map(program_of, graphs)}
        topologies = [program.topology for program in programs.values()]
        endpoint = Endpoint.of(settings)
        self._settings = settings
        self._autoscale = None if fewest is None else (concurrency, fewest)
        self._member = Member(
            "worker",
            graphs={topology.name: topology.version for topology in topologies},
            queues=_broker_queues(topologies, queues),
            pool=pool,
            slots=concurrency,
            settings=published(settings),
            blobs=settings.blobs,
        )
        self._queues = set(queues) or _queues_of(topologies)
        for queue in sorted(hooks.queues_named() - _queues_of(topologies)):
            logger.warning("a start hook names the queue %r, which no node of these graphs has", queue)
        self._users_app = _state.get_current_app()
        self._app = App(endpoint)
        self._slots = _slots_of(pool, concurrency, threads)
        database, outage = Database(endpoint), self._app.outage
        leases = Leases(database, self._member.id, settings.lease_seconds, outage)
        self._task = NodeTask(database, leases, programs, self._slots)
        declarations = [
            ScheduleDeclaration(each.topology.name, version, each.schedules) for version, each in programs.items()
        ]
        self._heartbeat = Heartbeat(
            endpoint, self._slots, self._member, topologies, settings.lease_seconds, outage, declarations
        )
        self._children = NodeChildren()
        self._asked_to_stop = threading.Event()
        self._grace_ended = threading.Event()

    def run(self) -> int:
        """Serve until SIGTERM or SIGINT, and return the exit code. Raises `RedisUnavailable` if it cannot start."""
        refuse_monkey_patching()
        tracer()  # warns of unusable OTEL_* variables here, rather than in every child
        if isinstance(sys.stdout, io.TextIOWrapper):  # what nodes print to a pipe or file must not die with a child
            sys.stdout.reconfigure(line_buffering=True)
        self._heartbeat.publish()
        task: Any = self._app.task(
            name=NODE_TASK, shared=False, trail=False, typing=False, Request=NodeRequest, lazy=False
        )(self._node_task())
        task.perform = self._perform
        setup_worker_optimizations(self._app, self._member.id)
        if isinstance(self._slots, Processes):
            task.on_process_lost = self._slots.on_child_exit
            django_db.close_all()  # Before `prepare_to_fork`, which would warn of its pools' threads.
            prepare_to_fork()
            signals.worker_before_create_process.connect(lambda **_: django_db.close_all(), weak=False)
            signals.worker_process_init.connect(self._prepare_process, weak=False)
        else:
            self._prepare_process()
            django_db.close_all()  # no node runs on this thread
        refuse_monkey_patching()  # again, since the start hooks may have run in this process
        if isinstance(self._slots, Coroutines):
            Watchdog(shared_loop()).start()
        controller: Any = self._app.WorkController(
            hostname=f"wavegraph@{self._member.id}",
            consumer_cls=Consumer,
            pool_cls=_POOL_CLASSES[self._member.pool],
            concurrency=self._member.slots,
            autoscale=self._autoscale,
            queues=self._heartbeat.queues(),
            ready_callback=self._ready,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        disconnect_django_fixup()
        controller.consumer.wanted_queues = self._heartbeat.queues
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        threading.Thread(target=self._drain, name="wavegraph-drain", daemon=True).start()
        controller.start()
        with suppress(RedisUnavailable):
            self._heartbeat.end()
        return int(controller.exitcode or 0)

    def _node_task(self) -> Any:
        def node(*message: Any) -> None:
            stack: Any = _state._task_stack  # type: ignore[attr-defined]
            ours = stack.pop()  # Otherwise Celery would make this task the parent of any task that the node sends.
            try:
                is_accepted = run_inline(self._perform(*message))
            finally:
                stack.push(ours)
            if not is_accepted:
                raise Ignore  # so that Celery's signals show a success only for the delivery that counted

        return node

    async def _perform(self, *message: Any) -> bool:
        try:
            check_format(message[0], "it")
            return await self._task.perform(*message[1:])
        except Exception as error:
            log_dropped(error)
            return False

    def _prepare_process(self, **_: object) -> None:
        """Prepare a process to run nodes. The user's Celery app is the default, so `delay()` reaches their broker."""
        self._children.allow()
        _state.set_default_app(self._users_app)
        _state._set_task_join_will_block(False)  # type: ignore[attr-defined]
        try:
            self._task.hooks.start(self._queues)
        except Exception:
            logger.exception("a start hook failed, and will be tried again before each node")
        if tracing := tracer():  # after the hooks, which may install a provider
            tracing.instrument_worker()
            signals.worker_process_shutdown.connect(lambda **_: tracing.flush(), weak=False)

    def _ready(self, _: object) -> None:
        self._heartbeat.start()
        member = self._member
        logger.info(
            "worker %s serves %s with %d %s slots", member.id, listing(member.graphs), member.slots, member.pool
        )

    def _on_signal(self, *_: object) -> None:
        """Start a warm shutdown on the first signal, and end the grace period on the second."""
        (self._grace_ended if self._asked_to_stop.is_set() else self._asked_to_stop).set()
        worker_state.should_stop = 0  # type: ignore[assignment]

    def _drain(self) -> None:
        """After a signal, give running nodes the grace period. Then hand back those that are left, and exit."""
        self._asked_to_stop.wait()
        logger.info("stopping: running nodes have %g s to finish", self._settings.grace_seconds)
        with suppress(RedisUnavailable):
            self._heartbeat.stop_serving()
        self._grace_ended.wait(self._settings.grace_seconds)
        self._task.close()
        descendants = psutil.Process().children(recursive=True)
        with suppress(RedisUnavailable):
            self._heartbeat.end()
        kill_all(descendants)  # A node's subprocess must not go on while another worker runs the node again.
        shutil.rmtree(get_temp_dir(), ignore_errors=True)  # the pool's, which a normal exit would remove
        os._exit(0)


def _slots_of(pool: Pool, concurrency: int, threads: int) -> Slots:
    if pool == "prefork":
        return Processes(concurrency)
    return Threads() if pool == "threads" else Coroutines(threads)


def _queues_of(topologies: list[Topology]) -> set[str]:
    return {queue for topology in topologies for queue in topology.queues}


def _broker_queues(topologies: list[Topology], wanted: Collection[str]) -> list[str]:
    known = sorted(_queues_of(topologies))
    for queue in wanted:
        if queue not in known:
            hint = did_you_mean(queue, known) or f" They use {listing(known)}."
            raise ConfigurationError(f"no node of these graphs has queue={queue!r}.{hint}")
    return [
        queue_name(topology.name, topology.version, queue)
        for topology in topologies
        for queue in sorted(topology.queues)
        if queue in (wanted or known)
    ]
