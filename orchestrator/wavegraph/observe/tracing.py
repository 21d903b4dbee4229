"""Whether this process traces. While it does not, nothing of OpenTelemetry is imported."""

from __future__ import annotations

import logging
import os
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavegraph.observe.otel import Tracer

logger = logging.getLogger("wavegraph")

_SWITCHES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def tracer() -> Tracer | None:
    """Tracing is on if the application has installed an SDK provider, or the standard variables name an exporter.

    Platforms set those variables for every process, so one that cannot be followed draws a warning and stops no work.
    """
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        if not (_is_asked_for() or _has_provider()):
            return None
        from wavegraph.observe.otel import Tracer, find_provider

        provider = find_provider()
    except Exception as error:
        warn_once(f"tracing is off, because OpenTelemetry cannot start with these OTEL_* variables: {error!r}")
        return None
    return Tracer(provider) if provider else None


@cache
def warn_once(message: str) -> None:
    logger.warning("%s", message)


def _is_asked_for() -> bool:
    return any(map(os.environ.get, _SWITCHES)) and os.environ.get("OTEL_TRACES_EXPORTER", "").lower() != "none"


def _has_provider() -> bool:
    api, sdk = sys.modules.get("opentelemetry.trace"), sys.modules.get("opentelemetry.sdk.trace")
    return bool(api and sdk and isinstance(api.get_tracer_provider(), sdk.TracerProvider))
