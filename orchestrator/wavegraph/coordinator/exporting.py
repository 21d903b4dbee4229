"""Exports spans on a thread of its own, so that a slow collector holds up no run."""

from __future__ import annotations

import logging
import threading
import time

from wavegraph.observe.tracing import tracer
from wavegraph.store.database import Database
from wavegraph.store.outbox import Outbox

logger = logging.getLogger("wavegraph")


def start_exporting(database: Database, lease: float) -> None:
    """Does nothing unless tracing is on."""
    exporter = tracer()
    if exporter is None:
        return
    outbox = Outbox(database, lease)

    def export() -> None:
        while True:
            try:
                outbox.drain(exporter.export)
            except Exception as error:
                logger.warning("cannot export spans: %s", error)
                time.sleep(1)

    threading.Thread(target=export, name="wavegraph-spans", daemon=True).start()
