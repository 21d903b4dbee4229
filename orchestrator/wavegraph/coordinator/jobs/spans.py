"""Exports the outbox's spans. This has a thread of its own, so that a slow collector holds up no run."""

from __future__ import annotations

import logging
import threading
import time

from wavegraph.model.outbox import SPANS, Handler
from wavegraph.model.spans import Span
from wavegraph.observe.tracing import tracer
from wavegraph.store.database import Database
from wavegraph.store.streams import Stream

logger = logging.getLogger("wavegraph")


def start_exporting(database: Database, lease: float) -> None:
    if exporter := tracer():
        arguments = (Stream(database, SPANS, lease), exporter.export)
        threading.Thread(target=_keep_draining, args=arguments, name="wavegraph-spans", daemon=True).start()


def _keep_draining(stream: Stream[Span], export: Handler[Span]) -> None:
    while True:
        try:
            stream.drain(export)
        except Exception as error:
            logger.warning("cannot export spans: %s", error)
            time.sleep(1)
