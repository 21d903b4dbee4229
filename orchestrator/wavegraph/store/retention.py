"""Deletes runs, on request or after the retention time, and retires unused versions."""

from __future__ import annotations

import logging

from wavegraph.exceptions import DamagedRecord, RunConflict
from wavegraph.model import routing
from wavegraph.model.formats import NewerFormat
from wavegraph.store.carried import Carried
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.runs import Precondition

logger = logging.getLogger("wavegraph")

_RUNS_AT_A_TIME = 50
_LONGER_THAN_ANY_RUN = 1e9  # A delete that has been begun counts as having ended in 1970.
_SHORTEST_IDLE_SECONDS = 60  # a client that has just chosen a version must still find it when it submits


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database

    def delete(
        self, uid: str, *, force: bool = False, audit_entry: str | None = None, precondition: Precondition | None = None
    ) -> None:
        """Delete a run that has ended, if it exists. `force` also deletes a live one, which stops its nodes."""
        request = {"uid": uid, "ended_for": None if force else 0, "audit_entry": audit_entry}
        request["expected"] = expected = precondition.expected if precondition else None
        while True:
            if (reply := self._database.script("delete", **request)) == "absent":
                self._database.refuse_without_archive()
                archive = self._database.archive
                reply = archive.delete(uid, audit_entry, expected) if archive else "deleted"
            if isinstance(reply, list):
                Carried(self._database).settle(*reply)
            elif reply not in ("more", "restored"):
                break
        if reply == "newer":
            raise NewerFormat(
                "a newer release wrote this run, and may keep more of it. Upgrade wavegraph to delete it."
            )
        if reply != "deleted":
            raise RunConflict(f"the run is {reply}, and only one that has ended is deleted. Cancel it, or use force.")

    def collect(self, seconds: float, *, keeps_runs: bool = False) -> bool:
        """Delete a batch of runs and versions that have been unused for that long. Returns whether more are due.

        `keeps_runs` leaves runs for the archive, and only finishes the deletes that others have begun.
        """
        idle = max(seconds, _SHORTEST_IDLE_SECONDS)
        seconds = _LONGER_THAN_ANY_RUN if keeps_runs else seconds
        runs, versions = self._database.script(
            "expired", ended_for=seconds, idle_seconds=idle, most_runs=_RUNS_AT_A_TIME
        )
        replies = [
            self._database.script("delete", uid=uid, ended_for=seconds, expected=None, audit_entry=None) for uid in runs
        ]
        for version in versions:
            self._retire(version, idle)
        return len(runs) == _RUNS_AT_A_TIME or "more" in replies

    def unfinished(self, version: str) -> set[str]:
        """The uids of the version's running and paused runs."""
        database = self._database
        return database.call(lambda: set(database.redis.sscan_iter(database.keys.unfinished(version), count=1_000)))

    def _retire(self, version: str, idle: float) -> None:
        try:
            topology = Catalog(self._database).topology(version)
            queues = [routing.queue_name(topology.name, version, queue) for queue in topology.queues]
        except NewerFormat:
            return
        except DamagedRecord as error:
            logger.warning("the queues of the retired version %s stay: %s", version, error)
            queues = []
        lists = [name for queue in queues for name in routing.priority_queues(queue)]
        self._database.script("retire", version=version, idle_seconds=idle, queues=lists)
