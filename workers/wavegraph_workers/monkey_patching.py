"""Refuses to start a worker whose sockets gevent or eventlet has replaced."""

from __future__ import annotations

import sys

from wavegraph.exceptions import ConfigurationError

_CHECKS = {"gevent": ("gevent.monkey", "is_module_patched"), "eventlet": ("eventlet.patcher", "is_monkey_patched")}


def refuse_monkey_patching() -> None:
    """Celery would run without its event loop, which our consumer and pools need, and so would take no task."""
    for library, (module, is_patched) in _CHECKS.items():
        if module in sys.modules and getattr(sys.modules[module], is_patched)("socket"):
            raise ConfigurationError(
                f"{library} has monkey-patched this process, and a worker cannot take tasks then. "
                "Leave the patch out of the worker, or apply it in an on_worker_start hook with --pool prefork."
            )
