"""Our Celery app. It reads none of the user's Celery settings, and is never the current or the default app."""

from __future__ import annotations

import os
from typing import Any

from celery import Celery
from celery.app.log import Logging
from celery.loaders.base import BaseLoader

from wavegraph.broker.transport import Backend, Transport
from wavegraph.endpoint import Endpoint, Outage
from wavegraph.model import routing

_PLACEHOLDER_URL = "redis://unused"  # the transport and the backend get their connections from the endpoint
_hidden: dict[str, str] = {}


class _Loader(BaseLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        """Not `CELERY_CONFIG_MODULE`."""
        return {}

    def init_worker_process(self) -> None:
        """A pool child is about to take `CELERY_LOG_LEVEL` for a number, and would die of the user's "INFO"."""
        _hidden.update({name: os.environ.pop(name) for name in ["CELERY_LOG_LEVEL"] if name in os.environ})


class _Logging(Logging):
    def setup(self, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Logging is left as the process has it."""
        os.environ.update(_hidden)


class App(Celery):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__("wavegraph", loader=_Loader, log=_Logging, fixups=[], set_as_current=False)
        self.endpoint = endpoint
        self.outage = Outage()
        self.conf.update(
            broker_transport_options={
                "endpoint": endpoint,
                "global_keyprefix": f"{endpoint.prefix}:queue:",
                "sep": "/",
                "priority_steps": routing.LEVELS,
                # No visibility timeout is right for both slow nodes and dead workers. Leases and the sweep do its job.
                "ack_emulation": False,
                "health_check_interval": 2,  # seconds that a BRPOP's reply may be overdue
                "max_retries": 0,
            },
            result_backend_transport_options={"global_keyprefix": f"{endpoint.prefix}:chord:"},
            broker_connection_retry_on_startup=True,
            task_publish_retry=False,
            broker_channel_error_retry=True,
            task_ignore_result=True,
            # With late acknowledgements and no multiplier, a worker takes a message only when it has a free slot.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            # A new connection knows nothing of the nodes that are still running. This counts them.
            worker_disable_prefetch=True,
            worker_enable_remote_control=False,
            worker_proc_alive_timeout=600,  # start hooks may load a model
        )

    def set_current(self) -> None:
        """A user's `shared_task.delay()` goes to the current app, and must not find ours there."""

    def set_default(self) -> None:
        """Likewise."""

    def _connection(self, url: str | None, **options: Any) -> Any:
        """Whatever `CELERY_BROKER_URL` says."""
        transport_options = self.conf.broker_transport_options | (options.get("transport_options") or {})
        return self.amqp.Connection(_PLACEHOLDER_URL, transport=Transport, transport_options=transport_options)

    def _get_backend(self) -> Backend:
        """Whatever `CELERY_RESULT_BACKEND` says."""
        return Backend(app=self, url=_PLACEHOLDER_URL)
