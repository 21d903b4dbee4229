"""The worker's own thread: it says that the worker is alive, renews its leases, and stops revoked tasks."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from celery.worker import state as worker_state

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.routing import parts_of, queue_name
from wavegraph.model.topology import Topology
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint, Outage
from wavegraph.store.leases import Leases
from wavegraph.store.members import Member, Members
from wavegraph.store.schedules import ScheduleDeclaration, Schedules
from wavegraph_workers.pools import Slots

logger = logging.getLogger("wavegraph")

_LONGEST_PERIOD = 0.5  # seconds between beats, and so how long a cancelled node may go on
_LONGEST_PAUSE = 2  # the same for an idle worker, and so how long a Redis that lost its data may lack our graphs
_LEASES_IN_A_SCRIPT = 500
_DECLARE_SECONDS = 60  # for how long schedules may stay undeclared, if a failover has lost the write


class _Pause(NamedTuple):
    """An idle worker skips its beats until `until`, unless its count of tasks changes from `tasks`."""

    until: float
    tasks: int


class Heartbeat:
    def __init__(
        self,
        endpoint: Endpoint,
        slots: Slots,
        member: Member,
        topologies: Sequence[Topology],
        lease_seconds: float,
        outage: Outage,
        declarations: Sequence[ScheduleDeclaration] = (),
    ) -> None:
        # A silent connection must time out well before the leases run out. Nothing here waits for replicas, since the
        # next beat makes up for what a failover loses.
        options = endpoint.options | {"socket_timeout": max(lease_seconds / 4, 1)}
        database = Database(replace(endpoint, options=options, wait_for_replicas=0))
        self._members = Members(database)
        self._catalog = Catalog(database)
        self._leases = Leases(database, member.id, lease_seconds)
        self._outage = outage
        self._slots = slots
        self._member = replace(member, declarations={each.graph: each.id for each in declarations})
        self._schedules = Schedules(database)
        self._declarations = declarations
        self._declare_at = 0.0
        self._own_queues = member.queues
        self._is_draining = False
        self._topologies = topologies
        self._seconds = lease_seconds
        self._period = min(lease_seconds / 4, _LONGEST_PERIOD)
        self._is_published = False
        self._pause: _Pause | None = None
        self._renewed_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="wavegraph-heartbeat", daemon=True)

    def queues(self) -> list[str]:
        """The broker's queues that the worker should consume: its own, and the same ones of equivalent versions."""
        return self._member.queues

    def publish(self) -> None:
        """Publish the worker's graphs, and serve the versions that are equivalent to them."""
        self._is_published = False
        self._serve(self._catalog.equivalents(self._topologies))
        for topology in self._topologies:
            self._catalog.publish(topology)
        self._declare()
        self._is_published = True

    def start(self) -> None:
        """Beat once and start the thread. Later calls do nothing, because Celery calls this on every reconnect."""
        if self._thread.ident is None:
            self._try_to_beat()
            self._thread.start()

    def stop_serving(self) -> None:
        """Tell Redis that this worker takes no more tasks. Its leases are still renewed."""
        with self._lock:
            self._is_draining = True
            self._members.leave(self._member)

    def end(self) -> None:
        """Stop the running nodes and hand their tasks back, which costs them no attempt."""
        self._ended.set()
        with self._lock:
            leases = self._members.beat(self._description(), 0).leases
            for tokens in _batches(list(leases)):
                self._leases.renew(dict.fromkeys(tokens, "handed_back"))
            for token, pid in leases.items():
                self._slots.stop(token, pid)

    def _serve(self, equivalents: dict[str, list[str]]) -> None:
        """Add the equivalent versions, and their queues, to what the worker serves."""
        graphs = {version: graph for graph, version in self._member.graphs.items()}
        queues = list(self._own_queues)
        for version, name in map(parts_of, self._own_queues):
            queues += [queue_name(graphs[version], each, name) for each in equivalents.get(graphs[version], ())]
        self._member = replace(self._member, equivalents=equivalents, queues=queues)

    def _declare(self) -> None:
        for declaration in self._declarations:
            self._schedules.declare(declaration, self._seconds)
        self._declare_at = time.monotonic() + _DECLARE_SECONDS

    def _description(self) -> Member:
        if self._is_draining:
            return replace(self._member, graphs={}, equivalents={}, queues=[], declarations={})
        return self._member

    def _keep_beating(self) -> None:
        while not self._ended.wait(self._period):
            if not self._may_skip_beat():
                self._try_to_beat()

    def _may_skip_beat(self) -> bool:
        return (
            self._pause is not None
            and self._pause.tasks == _task_count_if_idle()
            and time.monotonic() < self._pause.until
        )

    def _try_to_beat(self) -> None:
        try:
            with self._lock:
                self._beat()
            self._outage.note_success()
        except RedisUnavailable as error:
            self._outage.note(error)
        except Exception:
            logger.exception("cannot renew leases")

    def _beat(self) -> None:
        if self._ended.is_set():  # `end` may have run while this thread waited for the lock.
            return
        self._pause, tasks = None, _task_count_if_idle()
        is_new, leases = self._members.beat(self._description(), self._seconds)
        self._is_published &= not is_new  # Redis may have come back empty
        self._renew(leases)
        # A worker of an earlier release may publish an equivalent version at any time, and one may be retired.
        if not self._is_published or self._catalog.equivalents(self._topologies) != self._member.equivalents:
            self.publish()
        elif time.monotonic() >= self._declare_at:
            self._declare()
        if tasks is not None and not leases:
            self._pause = _Pause(time.monotonic() + min(self._seconds / 4, _LONGEST_PAUSE) - self._period / 2, tasks)

    def _renew(self, leases: dict[str, int]) -> None:
        """Renew the leases whose turn it is, and stop those of their tasks that are no longer wanted."""
        now = time.monotonic()
        self._renewed_at = {token: self._renewed_at.get(token, now - self._period) for token in leases}
        for tokens in _batches(self._due(now)):
            verdicts = {token: verdict for token in tokens if (verdict := self._slots.verdict(token, leases[token]))}
            for token in self._leases.renew(verdicts) if verdicts else ():
                self._slots.stop(token, leases[token])
            self._renewed_at.update(dict.fromkeys(tokens, now))

    def _due(self, now: float) -> list[str]:
        """As many as one script takes, oldest first, and any more that would else wait over a quarter of a lease."""
        oldest_first = sorted(self._renewed_at, key=self._renewed_at.__getitem__)
        overdue = sum(now + self._period - at > self._seconds / 4 for at in self._renewed_at.values())
        return oldest_first[: max(overdue, _LEASES_IN_A_SCRIPT)]


def _batches(tokens: list[str]) -> list[list[str]]:
    return [tokens[first : first + _LEASES_IN_A_SCRIPT] for first in range(0, len(tokens), _LEASES_IN_A_SCRIPT)]


def _task_count_if_idle() -> int | None:
    """How many tasks this worker has received, or `None` while it has one in progress."""
    return None if worker_state.reserved_requests else worker_state.all_total_count[0]
