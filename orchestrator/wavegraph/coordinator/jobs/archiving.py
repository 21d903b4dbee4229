"""All of a coordinator's work with the archive. It has threads of its own, so that a slow database holds up no run."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from wavegraph.coordinator.jobs.bulk import BulkJob
from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.model.bulk import BulkTurn
from wavegraph.settings import Settings
from wavegraph.store.archived import ArchivedRuns
from wavegraph.store.archiver import Archiver
from wavegraph.store.bulk import BulkActions
from wavegraph.store.database import Database
from wavegraph.store.read_through import ReadThrough

logger = logging.getLogger("wavegraph")

_IDLE_SECONDS = 1.0
_TURN_SECONDS = 0.1
_SECONDS_FOR_A_TURN = 3
"""If the thread has not ended a turn by then, the outbox brings the next, which any coordinator may take."""


class Archiving:
    def __init__(self, database: Database, settings: Settings, seconds: float) -> None:
        """`seconds` is the budget of a turn that is taken between two advances. A wrong URL raises here."""
        archived = ArchivedRuns(database, settings.archive or "")
        self.shown = archived.archive.shown
        self._database = database
        self._archiver = Archiver(database, archived, settings)
        self._actions = BulkActions(database)
        self._live_job = BulkJob(database, seconds)
        self._job = BulkJob(ReadThrough(database, archived), _TURN_SECONDS)
        self._turns: SimpleQueue[BulkTurn] = SimpleQueue()
        self._problems: dict[str, str] = {}

    def start(self) -> None:
        logger.info("ended runs go to the archive at %s", self.shown)
        for work, name in ((self._keep_archiving, "wavegraph-archive"), (self._keep_taking_turns, "wavegraph-bulk")):
            threading.Thread(target=work, name=name, daemon=True).start()

    def take_turn(self, turn: BulkTurn) -> None:
        """Handles the outbox's turns of bulk actions. One that may touch archived runs is passed to a thread."""
        if not (progress := self._actions.progress(turn)):
            return
        if progress.request.filter.may_be_archived:
            self._actions.post_next(turn, _SECONDS_FOR_A_TURN, awaits_rate=False)
            self._turns.put(replace(turn, number=turn.number + 1))
        else:
            self._live_job.take_turn(turn)

    def _keep_archiving(self) -> None:
        while True:
            if not self._try("runs wait in Redis", self._archive):
                time.sleep(_IDLE_SECONDS)

    def _archive(self) -> bool:
        try:
            return self._archiver.work()
        except RedisUnavailable:
            raise
        except Exception as error:
            with suppress(RedisUnavailable):
                self._archiver.report(str(error) or repr(error))
            raise

    def _keep_taking_turns(self) -> None:
        while True:
            self._try("a bulk action waits", self._take_next_turn)

    def _take_next_turn(self) -> None:
        turn = self._turns.get()
        with self._database.replicated():
            self._job.take_turn(turn)

    def _try(self, consequence: str, work: Callable[[], bool | None]) -> bool | None:
        """Logs a problem once for as long as it lasts."""
        try:
            result = work()
        except Exception as error:
            if self._problems.get(consequence) != str(error):
                logger.error("%s: %s", consequence, error, exc_info=not isinstance(error, WavegraphError))
            self._problems[consequence] = str(error)
            return False
        self._problems.pop(consequence, None)
        return result
