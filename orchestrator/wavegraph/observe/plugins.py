"""Handing events to users' callables."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from wavegraph.model.events import GraphStreamEvent, Plugin

logger = logging.getLogger("wavegraph")


def notify(plugins: Iterable[Plugin], event: GraphStreamEvent) -> None:
    for plugin in plugins:
        try:
            plugin(event)
        except Exception:
            logger.exception("the plugin %r failed on event %d, and the run goes on", plugin, event.seq)
