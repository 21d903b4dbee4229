"""Deletes the blobs that nothing refers to. This has threads of its own, so that no step waits for the blob store."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from wavegraph.blobs import layout
from wavegraph.blobs.stores import Store, store_at
from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.settings import Settings
from wavegraph.store.archived import ArchivedRuns
from wavegraph.store.blobs import GRACE_SECONDS, BlobIndex, DueBlob
from wavegraph.store.database import Database

logger = logging.getLogger("wavegraph")

_PAUSE_SECONDS = 1.0
_THREADS = 8


class Collector:
    def __init__(self, database: Database, store: Store, archived: ArchivedRuns | None = None) -> None:
        self._archived = archived
        self._index = BlobIndex(database)
        self._store = store

    def collect(self, each: Callable[..., Iterable[Exception | None]] = map) -> bool:
        """Look at a batch of blobs, and return whether more are due. One that fails comes again in a few seconds."""
        blobs, has_more = self._index.take()
        for error in list(each(self._try, blobs)):
            if error:
                raise error
        return has_more

    def _try(self, blob: DueBlob) -> WavegraphError | None:
        try:
            if blob.is_held:
                layout.add_claim(self._store, blob.id, blob.claim)
            elif self._archived and self._archived.keeps_blob(blob.id):
                return None
            else:
                layout.remove_claim(self._store, blob.id, blob.claim, partial(self._index.is_held, blob.id))
            self._index.settle(blob)
        except WavegraphError as error:
            return error
        return None


def start_collecting(database: Database, settings: Settings) -> None:
    if settings.blobs:
        archived = ArchivedRuns(database, settings.archive) if settings.archive else None
        collector = Collector(database, store_at(settings.blobs), archived)
        threading.Thread(target=_keep_collecting, args=[collector], name="wavegraph-blobs", daemon=True).start()


def _keep_collecting(collector: Collector) -> None:
    with ThreadPoolExecutor(_THREADS, "wavegraph-blobs") as threads:
        while True:
            try:
                pause = 0 if collector.collect(threads.map) else _PAUSE_SECONDS
            except RedisUnavailable:  # Workers may have references to report, which the outage has held up.
                pause = GRACE_SECONDS
            except Exception as error:
                logger.warning("cannot collect blobs: %s", error)
                pause = GRACE_SECONDS / 2
            time.sleep(pause)
