"""Reads each run while it is in Redis, and again once it has left for the archive. It has a thread of its own."""

import time
from contextlib import suppress
from typing import NamedTuple

from redis import RedisError

from chaos.faults import REDIS_FAULTS
from wavegraph import ArchiveUnavailable, RedisUnavailable, UnknownRun
from wavegraph.store.keys import Keys

_TURN_SECONDS = 0.5


class Reading(NamedTuple):
    summary: object
    result: dict
    events: list
    history: list

    @classmethod
    def of(cls, run):
        return cls(run.summary(), run.result(0), list(run.events()), run.history())


class Reader:
    def __init__(self, fleet, prefix, client, without_archive):
        """The client `without_archive` can read a run only in Redis, which proves where each reading came from."""
        self.archived = set()
        """The ids of the runs that were seen to leave Redis."""
        self.pairs = []
        """Each has a run's id, and its readings before and after. The second is `None` if the run was unknown."""
        self._fleet = fleet
        self._keys = Keys(prefix)
        self._client = client
        self._without_archive = without_archive
        self._ends = {}
        """When each run in Redis ended. A retry gives it another end, which is read again."""
        self._before = {}

    def keep_reading(self):
        while not self._fleet.is_over:
            next_turn = time.monotonic() + _TURN_SECONDS
            with suppress(RedisError, RedisUnavailable, ArchiveUnavailable):
                self._take_turn(next_turn)
            time.sleep(max(0, next_turn - time.monotonic()))

    def unread(self):
        """The ended runs that it has yet to read in the archive."""
        return list(self._ends)

    def runs_in_redis(self):
        """Each run of which Redis has any key, with its status. What has no id goes by the name of its key."""
        redis, start = self._fleet.redis.primary().client, self._keys.run("")
        uids = {key.removeprefix(start).partition(":")[0]: key for key in redis.scan_iter(f"{start}*", count=1_000)}
        found = self._fields(redis, uids, "id", "status")
        return {run_id or key: status for key, (run_id, status) in zip(uids.values(), found, strict=True)}

    def _take_turn(self, until):
        """The first readings cannot wait, so they go first. Then come the papers, whose users are waiting."""
        redis = self._fleet.redis.primary().client
        ends = dict(self._fields(redis, redis.zrange(self._keys.ended(), 0, -1), "id", "changed"))
        for run_id, end in ends.items():
            if run_id and (self._ends.get(run_id) != end or not self._before[run_id]):
                self._ends[run_id], self._before[run_id] = end, self._read_in_redis(run_id)
        for run_id in sorted((each for each in self._ends if each not in ends), key=self._is_paper, reverse=True):
            if self._has_left(run_id):
                self._read_in_archive(run_id)
            if time.monotonic() > until:
                break

    def _is_paper(self, run_id):
        return bool(before := self._before[run_id]) and before.summary.graph == "paper"

    def _fields(self, redis, uids, *names):
        pipeline = redis.pipeline(transaction=False)
        for uid in uids:
            pipeline.hmget(self._keys.run(uid), names)
        return pipeline.execute()

    def _read_in_redis(self, run_id):
        """Not while Redis is struck. A read does not wait for the replicas, so a failover may undo what it saw."""
        began = time.time()
        if not self._was_redis_struck(began):
            with suppress(RedisUnavailable, ArchiveUnavailable, UnknownRun, TimeoutError):
                reading = Reading.of(self._without_archive.get(run_id))
                return None if self._was_redis_struck(began) else reading
        return None

    def _was_redis_struck(self, since):
        return any(blow.kind in REDIS_FAULTS and blow.ended > since for blow in self._fleet.blows)

    def _has_left(self, run_id):
        try:
            self._without_archive.get(run_id).status()
        except (ArchiveUnavailable, UnknownRun):
            return True
        return False

    def _read_in_archive(self, run_id):
        if before := self._before[run_id]:
            try:
                self.pairs.append((run_id, before, Reading.of(self._client.get(run_id))))
            except UnknownRun:
                self.pairs.append((run_id, before, None))
            except TimeoutError:  # It has just been retried.
                return
        del self._ends[run_id], self._before[run_id]
        self.archived.add(run_id)
