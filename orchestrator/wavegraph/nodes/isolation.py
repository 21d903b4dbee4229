"""Gives each task its own decimal context, Sentry scope, ORM thread and parent span."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext

from wavegraph.nodes.django_db import orm_thread
from wavegraph.nodes.sentry import sentry_scope


@contextmanager
def isolated(traceparent: str | None, private: Callable[[], Collection[object]]) -> Iterator[None]:
    """A copied context is not enough, because code changes the decimal context and Sentry's scope in place."""
    span = _in_span(traceparent) if traceparent else nullcontext()
    with decimal.localcontext(), sentry_scope(private), orm_thread(), span:
        yield


@contextmanager
def _in_span(traceparent: str) -> Iterator[None]:
    """Make the spans that a node creates children of its visit's span."""
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)
