"""Gives each attempt a Sentry scope with its own breadcrumbs, and redacts the events that are sent from it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from wavegraph.nodes.failures import redactor

_SENTRYS_OWN = {"event_id", "trace_id", "span_id", "parent_span_id", "timestamp", "start_timestamp"}
"""Sentry would reject an event in which a short private value had blanked a part of these."""
_DEEPEST = 20


@contextmanager
def sentry_scope(private: Callable[[], Collection[object]]) -> Iterator[None]:
    """`private` is called for each event, because a node gains private values as it runs."""
    if not (fork := getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None)):
        yield
        return
    with fork() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(partial(_redact_event, private))
        yield


def _redact_event(private: Callable[[], Collection[object]], event: object, _hint: object) -> object:
    values = private()
    return _cleaned(event, redactor(values), _DEEPEST) if values else event


def _cleaned(value: Any, redact: Callable[[str], str], depth: int) -> object:
    """Copy a part of an event. Frames lose their variables, which can hold a private value in any form."""
    if not depth:
        return "..."
    if isinstance(value, Mapping):
        return {
            _cleaned(key, redact, 1): each if key in _SENTRYS_OWN else _cleaned(each, redact, depth - 1)
            for key, each in value.items()
            if not (key == "vars" and "lineno" in value)
        }
    if isinstance(value, list | tuple):
        return [_cleaned(each, redact, depth - 1) for each in value]
    text = value if isinstance(value, str) else sys.modules["sentry_sdk"].utils.safe_repr(value)
    return value if (clean := redact(text)) == text else clean
