"""A coordinator's process: advance runs as messages arrive, sweep in between, and outlast Redis's absences."""

from __future__ import annotations

import logging
import signal
import time
from contextlib import closing, suppress

from wavegraph.broker.app import App
from wavegraph.broker.chords import Chords
from wavegraph.coordinator.advance import Advancer
from wavegraph.endpoint import Endpoint
from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.settings import Settings
from wavegraph.store.database import Database
from wavegraph.store.members import Member, Members

logger = logging.getLogger("wavegraph")

_RECONNECT_SECONDS = 0.2


class Coordinator:
    def __init__(self, settings: Settings) -> None:
        endpoint = Endpoint.of(settings)
        self._lease = settings.lease_seconds
        self._database = Database(endpoint)
        self._members = Members(self._database)
        self._member = Member("coordinator")
        self._app = App(endpoint)
        self._stopping = False
        self._trouble = ""

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Raises `RedisUnavailable` only if Redis is not there at the start."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        self._database.now()
        logger.info("coordinator %s is ready on %s", self._member.id, self._database.endpoint.shown)
        while not self._stopping:
            try:
                with closing(Chords(self._app)) as chords:
                    self._serve(chords)
            except Exception as error:
                if str(error) != self._trouble:
                    logger.warning("%s: %s. Trying again.", type(error).__name__, error)
                self._trouble = str(error)
                time.sleep(_RECONNECT_SECONDS)
        with suppress(RedisUnavailable):
            self._members.leave(self._member)

    def _serve(self, chords: Chords) -> None:
        advancer = Advancer(self._database, chords.send)
        chords.listen(advancer.advance)
        next_sweep = next_beat = 0.0
        while not self._stopping:
            if time.monotonic() >= next_beat:
                self._members.beat(self._member, self._lease)
                next_beat = time.monotonic() + self._lease / 4
            if time.monotonic() >= next_sweep:
                pause = advancer.sweep(self._lease)
                next_sweep, self._trouble = time.monotonic() + pause, ""
            chords.wait(next_sweep - time.monotonic())

    def _stop(self, *_: object) -> None:
        self._stopping = True
