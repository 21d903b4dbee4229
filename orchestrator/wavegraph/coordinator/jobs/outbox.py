"""Gives the outbox's messages to their handlers. Each topic has a thread, so that a slow handler holds up no run."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

from wavegraph.model.outbox import SPANS, Handler, Topic
from wavegraph.observe.tracing import tracer
from wavegraph.store.database import Database
from wavegraph.store.outbox import Outbox

logger = logging.getLogger("wavegraph")


def start_handlers(database: Database, lease: float) -> None:
    handlers: dict[Topic[Any], Handler[Any]] = {}
    if exporter := tracer():
        handlers[SPANS] = exporter.export
    for topic, handle in handlers.items():
        arguments = (Outbox(database, topic, lease), handle, topic.name)
        threading.Thread(target=_keep_draining, args=arguments, name=f"wavegraph-{topic.name}", daemon=True).start()


def _keep_draining(outbox: Outbox[Any], handle: Handler[Any], name: str) -> None:
    while True:
        try:
            outbox.drain(handle)
        except Exception as error:
            logger.warning("cannot export %s: %s", name, error)
            time.sleep(1)
