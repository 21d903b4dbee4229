"""The outbox's capped topics. Each is a stream, which commits add to and one consumer group of coordinators reads."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Any, Generic, TypeVar

from redis.exceptions import ResponseError

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.formats import NewerFormat
from wavegraph.model.outbox import Handler, Topic
from wavegraph.store.database import Database
from wavegraph.values.encryption import decrypt_stamped

T = TypeVar("T")

logger = logging.getLogger("wavegraph")

_GROUP = "exporters"  # It is also every reader's consumer name, so a dead coordinator leaves no consumer behind.
_ENTRIES_AT_ONCE = 50


class Stream(Generic[T]):
    def __init__(self, database: Database, topic: Topic[T], lease: float) -> None:
        """Entries that were read `lease` seconds ago and are still not acknowledged are read again."""
        self._database = database
        self._topic = topic
        self._key = database.keys.stream(topic.name)
        self._lease_ms = round(lease * 1000)
        self._has_met_newer = False

    def drain(self, handle: Handler[T]) -> None:
        """Wait up to 1 s for a batch, give it to the handler, and delete it if the handler has dealt with it."""
        entries = dict(self._database.call(self._read))
        messages: list[T] = []
        for entry_id, fields in list(entries.items()):
            try:
                name = self._topic.name
                messages += self._topic.codec.load_stamped(decrypt_stamped(fields.get(name, ""), name, "an entry"))
            except NewerFormat as error:
                if not self._has_met_newer:  # Such an entry is read again after every lease.
                    logger.error("%s are left to %s coordinator: %s", self._topic.name, error.left_to, error)
                self._has_met_newer = True
                del entries[entry_id]
            except DamagedRecord as error:
                logger.error("%s", error)
        if entries and handle(messages):
            self._database.command("XDEL", self._key, *entries)
            self._database.command("XACK", self._key, _GROUP, *entries)

    def _read(self) -> Any:
        redis = self._database.redis
        try:
            _, abandoned, *_ = redis.xautoclaim(self._key, _GROUP, _GROUP, self._lease_ms, count=_ENTRIES_AT_ONCE)
            streams = abandoned or redis.xreadgroup(_GROUP, _GROUP, {self._key: ">"}, _ENTRIES_AT_ONCE, block=1000)
        except ResponseError as error:
            if not str(error).startswith("NOGROUP"):
                raise
            with suppress(ResponseError):  # Another coordinator may have created the group meanwhile.
                redis.xgroup_create(self._key, _GROUP, "0", mkstream=True)
            return []
        return abandoned or (streams[0][1] if streams else [])
