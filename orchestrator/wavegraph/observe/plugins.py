"""Handing events to users' callables."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable

from wavegraph.exceptions import InvalidInput
from wavegraph.model.events import GraphStreamEvent, Plugin

logger = logging.getLogger("wavegraph")


def check_plugins(plugins: Iterable[Plugin]) -> list[Plugin]:
    if not isinstance(plugins, Iterable) or not all(map(callable, listed := list(plugins))):
        raise InvalidInput("plugins must be a list of functions that take an event, such as [print]")
    return listed


def notify(plugins: Iterable[Plugin], event: GraphStreamEvent) -> None:
    for plugin in plugins:
        try:
            if inspect.iscoroutine(unstarted := plugin(event)):
                unstarted.close()
                raise TypeError("a plugin cannot be async. To await events, use Runner.arun_graph_streamed.")
        except Exception:
            logger.exception("the plugin %r failed on event %d, and the run goes on", plugin, event.seq)
