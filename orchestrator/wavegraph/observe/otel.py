"""The bridge from our spans, which are data with ids and times of their own, to OpenTelemetry's SDK."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, cached_property

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wavegraph.model.codec import digest
from wavegraph.model.rows import RunRow
from wavegraph.model.spans import Attributes, Span, Trace
from wavegraph.observe.exporters import named_exporters
from wavegraph.observe.tracing import warn_once

_SCOPE = InstrumentationScope("wavegraph")


class Tracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider

    @cached_property
    def _exporters(self) -> list[SpanExporter]:
        return named_exporters()

    def begin(self, run: RunRow, now: float) -> None:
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
        """Pass spans to the provider's processors, through a private attribute: the SDK lets no caller choose an id."""
        for span in spans:
            self._provider._active_span_processor.on_end(self._readable(span))

    def export(self, spans: Iterable[Span]) -> bool:
        """Send spans straight to the exporters. Return False if they should be sent again."""
        if not self._exporters:  # the application's provider has its own
            self.hand_over(spans)
            return True
        batch = [self._readable(span) for span in spans]
        return {exporter.export(batch) for exporter in self._exporters} == {SpanExportResult.SUCCESS}

    def instrument_worker(self) -> None:
        """Install the provider and Celery's instrumentation. Call it in each process that runs nodes."""
        if trace.get_tracer_provider() is not self._provider:
            trace.set_tracer_provider(self._provider)
        try:  # the import fails if OTEL_PROPAGATORS names one that is not installed
            from opentelemetry.instrumentation.celery import CeleryInstrumentor

            instrumentor = CeleryInstrumentor()  # type: ignore[no-untyped-call]
            if not instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument()
        except Exception as error:
            warn_once(f"Celery's own spans are off, because of the OTEL_* variables: {error!r}")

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


def find_provider() -> TracerProvider | None:
    """The application's provider, or else ours. Ours is not made the global one, which the application may set."""
    provider = trace.get_tracer_provider()
    return provider if isinstance(provider, TracerProvider) else _own_provider()


@cache
def _own_provider() -> TracerProvider | None:
    """Build our own provider, or return `None` if there is no exporter to send spans to."""
    if not (exporters := named_exporters()):
        return None
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "wavegraph"}))
    provider = TracerProvider(resource=resource)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1_000
