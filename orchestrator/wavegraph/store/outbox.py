"""Finished spans wait in a stream, written with the commit that finished them, until an exporter has taken them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import NewerFormat
from wavegraph.model.spans import SPANS, Span
from wavegraph.store.database import Database, unwrap

logger = logging.getLogger("wavegraph")

_GROUP = "exporters"
_ENTRIES_AT_ONCE = 50


class Outbox:
    def __init__(self, database: Database, lease: float) -> None:
        """Entries that were read `lease` seconds ago and not cleared are read again."""
        self._database = database
        self._key = database.key("spans")
        self._lease_ms = round(lease * 1000)
        self._has_met_newer = False

    def drain(self, export: Callable[[list[Span]], bool]) -> None:
        """Pass on one batch, waiting a second at most for it."""
        entries = dict(self._database.call(self._read))
        spans: list[Span] = []
        for entry_id, fields in list(entries.items()):
            try:
                spans += unwrap(fields.get("spans", ""), SPANS, "an entry of the span outbox")
            except NewerFormat as error:
                if not self._has_met_newer:  # they come up again after every lease
                    logger.error("spans are left to a newer coordinator: %s", error)
                self._has_met_newer = True
                del entries[entry_id]
            except DamagedRecord as error:
                logger.error("%s", error)
        if entries and export(spans):
            self._database.command("XDEL", self._key, *entries)
            self._database.command("XACK", self._key, _GROUP, *entries)

    def _read(self) -> Any:
        """All exporters share one name, so that a dead one leaves no consumer behind."""
        redis = self._database.redis
        try:
            _, abandoned, *_ = redis.xautoclaim(self._key, _GROUP, _GROUP, self._lease_ms, count=_ENTRIES_AT_ONCE)
            streams = abandoned or redis.xreadgroup(_GROUP, _GROUP, {self._key: ">"}, _ENTRIES_AT_ONCE, block=1000)
        except ResponseError as error:
            if not str(error).startswith("NOGROUP"):
                raise
            with suppress(ResponseError):  # another exporter was quicker
                redis.xgroup_create(self._key, _GROUP, "0", mkstream=True)
            return []
        return abandoned or (streams[0][1] if streams else [])
