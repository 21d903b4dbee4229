"""Whether this process traces. While it does not, nothing of OpenTelemetry is imported."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavegraph.observe.otel import Tracer

_SWITCHES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def tracer() -> Tracer | None:
    """Tracing is on if the application has installed an SDK provider, or the standard variables name an exporter."""
    api, sdk = sys.modules.get("opentelemetry.trace"), sys.modules.get("opentelemetry.sdk.trace")
    has_provider = api and sdk and isinstance(api.get_tracer_provider(), sdk.TracerProvider)
    is_asked_for = any(map(os.environ.get, _SWITCHES)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
    if not (has_provider or is_asked_for) or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    from wavegraph.observe.otel import Tracer

    return Tracer()
