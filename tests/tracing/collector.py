"""An OTLP receiver on loopback."""

import math
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import wait_for


@dataclass
class Received:
    trace: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    attributes: dict
    notes: list
    error: str


def _attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "string_value") for pair in pairs}


class Collector:
    def __init__(self):
        self.spans = {}
        self.bodies = []
        self.refusal = None
        """The status with which every request is refused, if any."""
        self.largest_body = math.inf
        self.refusals = 0
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(collector._take(body))
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }

    def _take(self, body):
        if refusal := 413 if len(body) > self.largest_body else self.refusal:
            self.refusals += 1
            return refusal
        self.bodies.append(body)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self.spans[span.span_id.hex()] = Received(
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.name,
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                    _attributes(span.attributes),
                    [(event.name, _attributes(event.attributes)) for event in span.events],
                    span.status.message,
                )
        return 200

    def named(self, name, trace=None):
        return [span for span in list(self.spans.values()) if span.name == name and trace in (None, span.trace)]

    def root_of(self, run_id):
        def find():
            return [span for span in self.named("graph.run") if span.attributes["wavegraph.run_id"] == run_id]

        return wait_for(find, f"the root span of {run_id}")[0]

    def children(self, parent):
        return sorted(span.name for span in list(self.spans.values()) if span.parent == parent.id)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
