"""Celery's consumer, request and process pool, without their own recovery: leases and the sweep do that."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from billiard import util as billiard_util
from billiard.exceptions import WorkerLostError
from celery.concurrency import prefork
from celery.exceptions import Ignore
from celery.utils import sysinfo
from celery.worker import consumer, request, state

from wavegraph.broker.transport import log_dropped
from wavegraph.store.endpoint import RECONNECT_SECONDS

logger = logging.getLogger("wavegraph")

_CHILD_CHECK_SECONDS = 0.25

# The stubs leave out all that we override.
_Consumer: Any = consumer.Consumer
_Request: Any = request.Request
_TaskPool: Any = prefork.TaskPool


class Consumer(_Consumer):  # type: ignore[misc]
    connection: Any
    wanted_queues: Callable[[], Collection[str]] | None = None
    """Set this to change the queues that are consumed while the worker runs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._is_waking = False
        super().__init__(*args, **kwargs)

    def register_with_event_loop(self, hub: Any) -> None:
        """Have the event loop watch the socket that `call_soon` writes to, and notice a broker that has gone silent."""
        super().register_with_event_loop(hub)
        hub.add_reader(self._wake_reader, self._on_wake)
        hub.call_repeatedly(2, self.connection.default_channel.check_reply)  # Celery reconnects when it raises
        hub.call_repeatedly(2, self._update_queues)
        self.task_consumer.channel.free_slots = self._free_slots

    def _free_slots(self) -> int:
        slots = getattr(self.controller, "max_concurrency", None) or self.pool.num_processes
        return int(slots) - len(state.reserved_requests)

    def _update_queues(self) -> None:
        """Start and stop consuming queues to match `wanted_queues`. Only the event loop's thread may do so."""
        if self.wanted_queues:
            wanted, consumed = set(self.wanted_queues()), set(self.app.amqp.queues.consume_from)
            for queue in wanted - consumed:
                self.add_task_queue(queue)
            for queue in consumed - wanted:
                self.cancel_task_queue(queue)

    def call_soon(self, *args: Any, **kwargs: Any) -> Any:
        """Wake the event loop when a pool thread acknowledges its task. In 5.6 the free slot would idle for seconds.

        Test: test_a_thread_that_finishes_its_task_wakes_the_event_loop.
        """
        promise = super().call_soon(*args, **kwargs)
        if threading.current_thread() is not threading.main_thread() and not self._is_waking:
            self._is_waking = True  # One write serves all the tasks that end before the loop wakes.
            self._wake_writer.send(b"!")
        return promise

    def _on_wake(self) -> None:
        self._wake_reader.recv(4096)
        self._is_waking = False  # after the read, which would else swallow the next write

    def on_close(self) -> None:
        """Keep the tasks that we have when the connection is lost, since the broker will not deliver them again.

        Celery 5.6 would forget even the running ones, and then take more tasks than it has slots.

        Test: test_a_worker_that_has_reconnected_takes_a_task_for_each_free_slot_and_no_more.
        """
        if self.connection is None:
            self.timer.clear()  # the next connection sets its timers again
        else:  # the worker is stopping
            super().on_close()

    def ensure_connected(self, conn: Any) -> Any:
        """Try to connect once. Celery would wait 2 s before the next try, and then longer, up to half a minute.

        Test: test_a_worker_tries_to_connect_without_backing_off.
        """
        return conn.ensure_connection(max_retries=0, reraise_as_library_errors=False)

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        """Log an outage once, not at every try.

        Test: test_an_outage_longer_than_the_lease_repeats_nothing_and_is_logged_once.
        """
        self.app.outage.note(self.app.endpoint.unavailable(exc))
        time.sleep(RECONNECT_SECONDS)  # without a pause, Celery would report the tries as a crash loop

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Drop the connection, without Celery's warnings. Test: test_connections_are_dropped_under_load."""
        connection, self.connection = self.connection, None
        with suppress(Exception):
            connection.collect()
        self.on_connection_error_before_connected(exc)

    def create_task_handler(self) -> Callable[[Any], None]:
        """Drop any message that cannot be run. One that is never acknowledged would hold a slot for ever.

        Test, for the four methods below too: test_repeated_damaged_and_newer_messages_harm_nothing.
        """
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


class NodeRequest(_Request):  # type: ignore[misc]
    def on_failure(self, exc_info: Any, *_: Any, **__: Any) -> None:
        """Free the slot, but do not fail the chord: the task will be sent again under the same id.

        Test: test_a_killed_child_costs_one_more_start_and_one_line_of_log.
        """
        state.task_ready(self)
        self.acknowledge()
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        if isinstance(error, WorkerLostError):
            # billiard gives the signal or exit code only in the error's text. It is used for the log alone.
            self.task.on_process_lost(self.worker_pid, str(error).partition(": ")[2].partition(" Job")[0])
        elif not isinstance(error, Ignore):
            log_dropped(error)


class ProcessPool(_TaskPool):  # type: ignore[misc]
    """A prefork pool that replaces its dead children promptly, however many die.

    Test: test_a_pool_with_a_task_replaces_its_children_promptly_however_fast_they_die.
    """

    _is_check_scheduled = False

    def on_start(self) -> None:
        # billiard logs every child's death. `NodeRequest` logs the ones that matter, with the name of the node.
        billiard_util.get_logger().addFilter(lambda record: "exited with" not in str(record.msg))
        # Celery closes a pool that loses 100 children in a second, as a large one does when a map is cancelled.
        self.options["max_restarts"] = None
        super().on_start()

    def register_with_event_loop(self, loop: Any) -> None:
        super().register_with_event_loop(loop)
        self._hub = loop
        self._is_check_scheduled = False  # a reconnect has cleared the loop's timers
        self._schedule_check()

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        self._schedule_check()
        return super().apply_async(*args, **kwargs)

    def _schedule_check(self) -> None:
        """Look for dead children soon. Celery often looks just before one can be reaped, and then not for 5 s."""
        if not self._is_check_scheduled:
            self._is_check_scheduled = True
            self._hub.call_later(_CHILD_CHECK_SECONDS, self._check_children)

    def _check_children(self) -> None:
        self._is_check_scheduled = False
        if state.reserved_requests:
            self._schedule_check()
        self.maintain_pool()


def usable_cpus() -> int:
    """How many CPUs this process may use: its affinity, capped by its cgroup's quota, which Celery reads from 5.7."""
    if hasattr(sysinfo, "cpu_budget"):
        return int(sysinfo.cpu_budget().count)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
