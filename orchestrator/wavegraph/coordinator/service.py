"""A coordinator's process: it advances runs as messages arrive, sweeps in between, and reconnects to Redis."""

from __future__ import annotations

import gc
import logging
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from redis import RedisError

from wavegraph.broker.chords import Chords
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import SHARED
from wavegraph.coordinator.jobs.archiving import Archiving
from wavegraph.coordinator.jobs.blobs import start_collecting
from wavegraph.coordinator.jobs.migration import Migrator
from wavegraph.coordinator.jobs.spans import start_exporting
from wavegraph.coordinator.supervisor import Supervisor, prepare_signals
from wavegraph.exceptions import DamagedRecord, RedisUnavailable
from wavegraph.model.bulk import BULK_TURNS
from wavegraph.model.codec import build_codecs
from wavegraph.model.routing import Send
from wavegraph.settings import Settings, published
from wavegraph.store.database import Database
from wavegraph.store.endpoint import RECONNECT_SECONDS, Endpoint, Outage
from wavegraph.store.health import check_redis
from wavegraph.store.members import Member, Members
from wavegraph.store.retention import Retention
from wavegraph.store.series import SeriesIndex
from wavegraph.store.shared_digests import SharedDigests
from wavegraph.store.steps import BUSY_PAUSE

logger = logging.getLogger("wavegraph")

_MESSAGE_SECONDS = 0.002
"""For how long messages may delay a sweep. It is short because they ignore priority, and the sweep does not."""
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
"""A batch keeps thousands alive until its commit. At Python's 700, the collector would go through them many times."""


class Coordinator:
    def __init__(self, settings: Settings) -> None:
        endpoint = Endpoint.of(settings)
        self._lease = settings.lease_seconds
        self._database = Database(endpoint)
        self._members = Members(self._database)
        self._retention = Retention(self._database)
        self._retention_seconds = settings.retention_seconds
        self._archiving = Archiving(self._database, settings, SHARED.seconds) if settings.archive else None
        self._series = SeriesIndex(self._database)
        self._series_idle_seconds = settings.series_idle_seconds
        self._migrator = Migrator(self._database, settings.migrate_after_seconds, self._lease)
        self._member = Member("coordinator", settings=published(settings), blobs=settings.blobs)
        self._outage = Outage()
        self._allow_rollback = settings.allow_rollback
        self._supervisor = Supervisor(settings.max_step_seconds, self._advance_in_child)
        self._settings = settings
        self._stopping = False

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT. Raises `RedisUnavailable` only if Redis is not there at the start."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        prepare_signals()
        self._database.now()
        for check in check_redis(self._database):
            if check.verdict in ("warning", "problem"):
                logger.warning("%s %s", check.text, check.remedy)
        self._members.beat(self._member, self._lease)
        try:
            SharedDigests(self._database).prepare()
        except DamagedRecord as error:  # Runs that use neither signals' keys nor limits with `per` can go on.
            logger.error("%s", error)
        start_exporting(self._database, self._lease)
        if self._archiving:
            self._archiving.start()
        start_collecting(self._database, self._settings)
        build_codecs()
        gc.freeze()  # Otherwise every full collection goes through all that has been imported, and every run waits.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        logger.info("coordinator %s is ready on %s", self._member.id, self._database.endpoint.shown)
        while not self._stopping:
            try:
                with closing(Chords(self._database)) as chords:
                    self._serve(chords)
            except (RedisUnavailable, RedisError, OSError) as error:
                self._note(error)
                time.sleep(RECONNECT_SECONDS)
            except Exception:
                logger.exception("the coordinator broke, and starts over")
                time.sleep(1)
        self._supervisor.close()
        with suppress(RedisUnavailable):
            self._members.leave(self._member)

    def _serve(self, chords: Chords) -> None:
        def dispatch(sends: Sequence[Send]) -> None:
            try:
                chords.send(sends)
            except RedisError as error:  # The sweep sends them again, so other runs need not wait.
                self._note(error)

        advancer = Advancer(self._database, dispatch, self._supervisor, self._lease, SHARED)
        if self._archiving:
            advancer.relay.route(BULK_TURNS, self._archiving.take_turn)
        next_sweep = next_beat = next_collection = 0.0
        last_message = time.monotonic()
        while not self._stopping:
            if time.monotonic() >= next_beat:
                self._members.beat(self._member, self._lease)
                self._note_members(advancer)
                next_beat = time.monotonic() + self._lease / 4
            if time.monotonic() >= next_sweep:
                pause = advancer.sweep(self._lease)
                quiet = time.monotonic() - last_message  # The longer no message comes, the rarer the sweeps.
                next_sweep = time.monotonic() + min(pause, BUSY_PAUSE + quiet)
                self._outage.note_success()
            if time.monotonic() >= next_collection:
                has_more = self._retention.collect(self._retention_seconds, keeps_runs=bool(self._archiving))
                has_more |= self._migrator.move_orphans()
                has_more |= self._series.expire(self._series_idle_seconds)
                next_collection = time.monotonic() + (0 if has_more else self._lease / 4)
            began = time.monotonic()
            while True:
                uids = chords.receive(min(next_sweep, next_collection) - time.monotonic(), advancer.most_messages)
                if uids is None:
                    break
                advancer.hear(*uids)
                last_message = time.monotonic()
                # The message may have set a timer. A run that has used up its budget goes on once no message is left.
                next_sweep = min(next_sweep, last_message + (0 if advancer.is_behind else BUSY_PAUSE))
                if last_message - began >= (BUSY_PAUSE if advancer.is_behind else _MESSAGE_SECONDS):
                    break
        advancer.stop()

    def _advance_in_child(self, uid: str) -> None:
        with closing(Chords(self._database)) as chords:
            advancer = Advancer(self._database, chords.send, lease_seconds=self._lease)
            self._note_members(advancer)
            advancer.advance(uid)
            advancer.stop()

    def _note_members(self, advancer: Advancer) -> None:
        advancer.note_members(self._members.alive(), allow_rollback=self._allow_rollback)

    def _note(self, error: Exception) -> None:
        self._outage.note(self._database.endpoint.unavailable(error))

    def _stop(self, *_: object) -> None:
        self._stopping = True
