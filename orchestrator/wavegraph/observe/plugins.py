"""Handing events to users' callables."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable

from wavegraph.model.events import GraphStreamEvent, Plugin

logger = logging.getLogger("wavegraph")


def notify(plugins: Iterable[Plugin], event: GraphStreamEvent) -> None:
    for plugin in plugins:
        try:
            if inspect.iscoroutine(unstarted := plugin(event)):
                unstarted.close()
                raise TypeError("a plugin cannot be async. To await events, use Runner.arun_graph_streamed.")
        except Exception:
            logger.exception("the plugin %r failed on event %d, and the run goes on", plugin, event.seq)
