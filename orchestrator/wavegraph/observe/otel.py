"""The bridge from our spans, which are data with ids and times of their own, to OpenTelemetry's SDK."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache, cached_property
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wavegraph.exceptions import ConfigurationError
from wavegraph.model.codec import digest
from wavegraph.model.rows import Run
from wavegraph.model.spans import Attributes, Span, Trace

_SCOPE = InstrumentationScope("wavegraph")


class Tracer:
    @cached_property
    def _provider(self) -> TracerProvider:
        """The application's if it has one. Ours does not become the global one, which is the application's to set."""
        provider = trace.get_tracer_provider()
        return provider if isinstance(provider, TracerProvider) else _own_provider()

    @cached_property
    def _exporter(self) -> SpanExporter:
        return _exporter()

    def begin(self, run: Run, now: float) -> None:
        """Give a new run its root span, beneath the submitter's if there was one, and let the sampler decide."""
        if run.seq:  # a run is new until its first event, and so is a fork
            return
        context = TraceContextTextMapPropagator().extract({"traceparent": run.traceparent or ""}, Context())
        parent = trace.get_current_span(context).get_span_context()
        trace_id = parent.trace_id if parent.is_valid else int(digest(run.uid, "trace"), 16)
        attributes: Attributes = {"wavegraph.graph": run.graph, "wavegraph.run_id": run.id}
        sampling = self._provider.sampler.should_sample(context, trace_id, "graph.run", attributes=attributes)
        parent_id = f"{parent.span_id:016x}" if parent.is_valid else None
        root = Span(f"{trace_id:032x}", digest(run.uid, 0)[:16], parent_id, "graph.run", now, None, attributes)
        run.trace = Trace(root, sampling.decision is Decision.RECORD_AND_SAMPLE)

    def hand_over(self, spans: Iterable[Span]) -> None:
        """To the provider's processors, which export in the background. The SDK has no public way to choose an id."""
        for span in spans:
            self._provider._active_span_processor.on_end(self._readable(span))

    def export(self, spans: Iterable[Span]) -> bool:
        """Straight to the exporter. True once it has taken them."""
        return self._exporter.export([self._readable(span) for span in spans]) is SpanExportResult.SUCCESS

    def check(self) -> None:
        """Raise `ConfigurationError` now if the variables name an exporter that is not installed."""
        _ = self._provider

    def instrument_worker(self) -> None:
        """In each process that runs nodes, so that their spans and Celery's are exported."""
        from opentelemetry.instrumentation.celery import CeleryInstrumentor

        if trace.get_tracer_provider() is not self._provider:
            trace.set_tracer_provider(self._provider)
        instrumentor = CeleryInstrumentor()  # type: ignore[no-untyped-call]
        if not instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.instrument()

    def flush(self) -> None:
        self._provider.force_flush(timeout_millis=2_000)

    def _readable(self, span: Span) -> ReadableSpan:
        def context(span_id: str) -> trace.SpanContext:
            return trace.SpanContext(int(span.trace, 16), int(span_id, 16), False, trace.TraceFlags(1))

        return ReadableSpan(
            span.name,
            context(span.id),
            context(span.parent) if span.parent else None,
            self._provider.resource,
            span.attributes,
            [Event(note.name, note.attributes, _nanoseconds(note.at)) for note in span.notes],
            status=trace.Status(trace.StatusCode.ERROR, span.error) if span.error else trace.Status(),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end or span.start),
            instrumentation_scope=_SCOPE,
        )


@cache
def _own_provider() -> TracerProvider:
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "wavegraph"}))
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(_exporter()))
    return provider


def _exporter() -> SpanExporter:
    name = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    remedy = "wavegraph's extra `otel`" if name == "otlp_proto_http" else "the package that provides it"
    raise ConfigurationError(f"the OTEL_* variables ask for the span exporter {name!r}. Install {remedy}.")


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1_000
