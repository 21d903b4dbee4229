"""Makes the processes that a node forks behave as they would in a script, on every pool."""

from __future__ import annotations

import concurrent.futures.thread
import multiprocessing
import os
import signal
import threading
from typing import Any


class NodeChildren:
    """Lets nodes fork. Create it before any handler of ours or Celery's is installed; call `allow` where nodes run.

    A fork inherits our handler for SIGTERM, which does not exit, so `Pool.terminate()` would wait for it for ever. Each
    fork therefore gets back the handlers that the user's modules left. It ignores SIGINT, so that Ctrl-C at a terminal,
    which reaches the whole group, lets its node finish.
    """

    def __init__(self) -> None:
        handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
        self._handlers = {number: handler for number, handler in handlers.items() if handler is not None}
        self._handlers[signal.SIGINT] = signal.SIG_IGN
        self._forking = threading.local()

    def allow(self) -> None:
        process: Any = multiprocessing.current_process()  # in a prefork child, billiard has put its own there
        key = multiprocessing.process.AuthenticationString(process.authkey)  # type: ignore[attr-defined]
        process._config.update(daemon=False, authkey=key)  # a daemon may have no child; billiard's key cannot be sent
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._in_child)

    def _block(self) -> None:
        """Hold signals back until the child has its handlers. One that came sooner would be lost."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _in_child(self) -> None:
        handlers, self._handlers = self._handlers, {}  # the child's own forks inherit whatever it installs
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        self._unblock()
        # Before Python 3.12.7, a child of an executor's thread tries to join that thread at exit, and fails with 1.
        concurrent.futures.thread._threads_queues.clear()  # type: ignore[attr-defined]
