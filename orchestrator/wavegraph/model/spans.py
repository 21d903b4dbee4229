"""A run's trace as plain data. Ids and times live in the record, so no process's death leaves a span open."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import TypeAlias

Attributes: TypeAlias = dict[str, str | int | float | bool]


@dataclass(frozen=True, slots=True)
class Note:
    """Something that happened during a span."""

    name: str
    at: float
    attributes: Attributes = field(default_factory=dict)


@dataclass(slots=True)
class Span:
    trace: str
    id: str
    parent: str | None
    name: str
    start: float
    end: float | None = None
    attributes: Attributes = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    error: str | None = None


@dataclass(slots=True)
class Trace:
    root: Span
    sampled: bool = True
    spans: int = 0
    """How many there have been below the first."""

    def header(self, span: Span | None) -> str:
        """The W3C `traceparent` for work inside `span`."""
        return f"00-{self.root.trace}-{(span or self.root).id}-{self.sampled:02d}"


def ambient_traceparent() -> str | None:
    """The caller's current span. A process that has not imported OpenTelemetry has none, and is not made to."""
    api = sys.modules.get("opentelemetry.trace")
    context = api and api.get_current_span().get_span_context()
    if not (context and context.is_valid):
        return None
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
