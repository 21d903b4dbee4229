"""Our Celery app. It reads none of the user's Celery settings, and is never the current or the default app.

Test, for every override here that names no other: test_neither_app_disturbs_the_other.
"""

from __future__ import annotations

import os
from typing import Any

from celery import Celery, signals
from celery.app.log import Logging
from celery.backends.base import DisabledBackend
from celery.fixups.django import DjangoWorkerFixup  # type: ignore[attr-defined]
from celery.loaders.base import BaseLoader

from wavegraph.broker.transport import Transport
from wavegraph.model import routing
from wavegraph.store.endpoint import Endpoint, Outage

_PLACEHOLDER_URL = "redis://unused"  # the transport gets its connections from the endpoint
_hidden_variables: dict[str, str] = {}


class _Loader(BaseLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        """Ignore `CELERY_CONFIG_MODULE`, which is meant for the user's app."""
        return {}

    def init_worker_process(self) -> None:
        """Hide `CELERY_LOG_LEVEL` from a new pool child. Celery parses it as a number, and crashes on "INFO"."""
        _hidden_variables.update({name: os.environ.pop(name) for name in ["CELERY_LOG_LEVEL"] if name in os.environ})


class _Logging(Logging):
    def setup(self, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Leave the process's logging as it is, and restore the variable that `_Loader` hid."""
        os.environ.update(_hidden_variables)


class App(Celery):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__("wavegraph", loader=_Loader, log=_Logging, fixups=[], set_as_current=False)
        self.endpoint = endpoint
        self.outage = Outage()
        self.conf.update(
            broker_transport_options={
                "endpoint": endpoint,
                "sep": routing.PRIORITY_SEPARATOR,
                "priority_steps": routing.PRIORITIES,
                # No visibility timeout is right for both slow nodes and dead workers. Leases and the sweep do its job.
                "ack_emulation": False,
                "max_retries": 0,
            },
            broker_connection_retry_on_startup=True,
            task_publish_retry=False,
            broker_channel_error_retry=True,
            task_ignore_result=True,
            # With late acknowledgements and no multiplier, a worker takes a message only when it has a free slot.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            # The prefetch count starts from zero after a reconnect. This also counts the tasks that are still running.
            worker_disable_prefetch=True,
            worker_enable_remote_control=False,
            worker_proc_alive_timeout=600,  # start hooks may load a model
        )

    def set_current(self) -> None:
        """Do nothing, because a user's `shared_task.delay()` goes to the current app.

        Test, for `set_default` too: test_our_app_never_becomes_the_current_or_the_default_one.
        """

    def set_default(self) -> None:
        """Do nothing, because the default app is the current one on every new thread."""

    def _connection(self, url: str | None, **options: Any) -> Any:
        """Connect with our transport, and ignore `CELERY_BROKER_URL`."""
        transport_options = self.conf.broker_transport_options | (options.get("transport_options") or {})
        transport_options["global_keyprefix"] = self.endpoint.keys.queue("")  # not sooner, since it may ask Redis
        return self.amqp.Connection(_PLACEHOLDER_URL, transport=Transport, transport_options=transport_options)

    def _get_backend(self) -> DisabledBackend:
        """Ignore `CELERY_RESULT_BACKEND`. The script that stores a task's outcome also counts it for its chord."""
        return DisabledBackend(app=self)


def disconnect_django_fixup() -> None:
    """Drop the task handlers that the user's app has just put on our worker, as it does in Celery 5.6.

    They close Django's connections and pools around each task, which Django refuses on an event loop.
    `nodes/django_db.py` looks after those.
    """
    around_tasks: list[Any] = [signals.task_prerun, signals.task_postrun]
    for signal in around_tasks:
        for handler in signal._live_receivers(None):
            if isinstance(getattr(handler, "__self__", None), DjangoWorkerFixup):
                signal.disconnect(handler)
