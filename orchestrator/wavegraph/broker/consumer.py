"""Celery's consumer, request and process pool, less their own ways of recovering: leases and the sweep do that."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard import util as billiard_util
from billiard.exceptions import WorkerLostError
from celery.concurrency import prefork
from celery.exceptions import Ignore
from celery.worker import consumer, request, state

from wavegraph.broker.transport import log_dropped
from wavegraph.endpoint import RECONNECT_SECONDS

logger = logging.getLogger("wavegraph")

# The stubs leave out all that we override.
_Consumer: Any = consumer.Consumer
_Request: Any = request.Request
_TaskPool: Any = prefork.TaskPool


class Consumer(_Consumer):  # type: ignore[misc]
    connection: Any

    def ensure_connected(self, conn: Any) -> Any:
        """One try. Celery would wait 2 s after the first, and then ever longer, up to half a minute."""
        return conn.ensure_connection(max_retries=0, reraise_as_library_errors=False)

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        self.app.outage.note(self.app.endpoint.unavailable(exc))
        time.sleep(RECONNECT_SECONDS)  # which also keeps Celery from taking the tries for a crash loop

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        connection, self.connection = self.connection, None
        with suppress(Exception):
            connection.collect()
        self.on_connection_error_before_connected(exc)

    def create_task_handler(self) -> Callable[[Any], None]:
        """A message that is neither run nor acknowledged would cost the worker a slot for good."""
        handle = super().create_task_handler()

        def receive(message: Any) -> None:
            try:
                handle(message)
            except Exception as error:
                self.on_decode_error(message, error)

        return receive

    def on_decode_error(self, message: Any, exc: Exception) -> None:
        log_dropped(exc)
        message.ack()

    def on_invalid_task(self, body: Any, message: Any, exc: Exception) -> None:
        self.on_decode_error(message, exc)

    def on_unknown_task(self, body: Any, message: Any, exc: Exception) -> None:
        self.on_decode_error(message, LookupError(f"there is no task {exc}"))

    def on_unknown_message(self, body: Any, message: Any) -> None:
        self.on_decode_error(message, LookupError("it names no task"))


class Request(_Request):  # type: ignore[misc]
    def on_failure(self, exc_info: Any, *_: Any, **__: Any) -> None:
        """The task will be sent again under its id. Counted as failed now, it would cost its chord the callback."""
        state.task_ready(self)
        self.acknowledge()
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        if isinstance(error, WorkerLostError):
            self.task.on_process_lost(self.worker_pid, str(error).partition(": ")[2].partition(" Job")[0])
        elif not isinstance(error, Ignore):
            log_dropped(error)


class ProcessPool(_TaskPool):  # type: ignore[misc]
    _will_look = False

    def on_start(self) -> None:
        # `Request` tells of a death that matters, and names the node.
        billiard_util.get_logger().addFilter(lambda record: "exited with" not in str(record.msg))
        # Celery closes a pool that loses 100 children in a second, as a large one does when a map is cancelled.
        self.options["max_restarts"] = None
        super().on_start()

    def register_with_event_loop(self, loop: Any) -> None:
        super().register_with_event_loop(loop)
        self._hub = loop

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        self._look_soon()
        return super().apply_async(*args, **kwargs)

    def _look_soon(self) -> None:
        """Celery often looks for a dead child just before it can be reaped, and then not again for 5 s."""
        if not self._will_look:
            self._will_look = True
            self._hub.call_later(0.25, self._look)

    def _look(self) -> None:
        self._will_look = False
        if state.reserved_requests:
            self._look_soon()
        self.maintain_pool()
