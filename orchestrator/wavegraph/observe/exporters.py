"""The span exporters that the `OTEL_*` variables name, and what to do when a collector refuses a batch."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from wavegraph.exceptions import ConfigurationError
from wavegraph.extras import needing
from wavegraph.model.text import counted
from wavegraph.observe.tracing import warn_once

if TYPE_CHECKING:
    from requests import Response, Session

logger = logging.getLogger("wavegraph")


def named_exporters() -> list[SpanExporter]:
    """Build the exporters that the variables name. One that is missing or misconfigured draws a warning instead."""
    names = [name.strip() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(",")]
    exporters = []
    for name in dict.fromkeys(name for name in names if name.lower() not in ("", "none")):
        try:
            exporters.append(_exporter(name))
        except Exception as error:
            warn_once(f"no spans go to the exporter {name!r}, which the OTEL_* variables ask for: {error}")
    return exporters


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        name = "otlp_proto_grpc" if _otlp_variable("OTEL_EXPORTER_OTLP", "PROTOCOL") == "grpc" else "otlp_proto_http"
    if name == "otlp_proto_http":
        return _HttpExporter()
    exporter: SpanExporter = _plugin("opentelemetry_traces_exporter", name)
    return exporter


def _otlp_variable(start: str, end: str) -> str | None:
    return os.environ.get(f"{start}_TRACES_{end}") or os.environ.get(f"{start}_{end}")


def _plugin(group: str, name: str) -> Any:
    for found in entry_points(group=group, name=name):
        return found.load()()
    raise ConfigurationError(f"{name!r} is not installed. Install the package that provides it.")


class _HttpExporter(SpanExporter):
    """OTLP over HTTP. It reports a failure only if sending the same spans again could help.

    OpenTelemetry's exporter reports an outage and a refusal alike, so the status is read from its HTTP session.
    """

    def __init__(self) -> None:
        with needing("otel"):
            import requests
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        # An exporter that is given a session does not read this variable itself.
        credentials = _otlp_variable("OTEL_PYTHON_EXPORTER_OTLP_HTTP", "CREDENTIAL_PROVIDER")
        session: Session = (
            _plugin("opentelemetry_otlp_credential_provider", credentials) if credentials else requests.Session()
        )
        session.hooks["response"].append(self._note_status)
        self._exporter = OTLPSpanExporter(session=session)
        self._status: int | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._status = None
        result = self._exporter.export(spans)
        if self._status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and len(spans) > 1:
            half = len(spans) // 2
            result = self.export(spans[:half])
            return self.export(spans[half:]) if result is SpanExportResult.SUCCESS else result
        if self._status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
            logger.error("dropped %s that the collector refused with %d", counted(len(spans), "span"), self._status)
            return SpanExportResult.SUCCESS
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _note_status(self, response: Response, **_: Any) -> None:
        self._status = response.status_code
