"""A Redis client for a process that sends one command after another."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

import hiredis
import redis

_FRESH_SECONDS = 1


class Link(redis.Redis):
    """Keeps a busy connection out of the pool, whose checks and bookkeeping cost more than a command on loopback.

    A connection that has been idle or has met an error goes back through the pool, and other threads use the pool.
    """

    def __init__(self, pool: redis.ConnectionPool) -> None:
        super().__init__(connection_pool=pool)
        self._turn = threading.Lock()
        self._kept: Any = None
        self._fresh_until = 0.0

    def execute_command(self, *words: Any, **options: Any) -> Any:
        name = words[0]
        if " " in name or not self._turn.acquire(blocking=False):  # a name of two words has to be split
            return super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        try:
            connection = self._keep()
            connection.send_packed_command(_pack(words, connection))
            return self.parse_response(connection, name, **options)  # type: ignore[no-untyped-call]
        except BaseException:
            self._let_go()
            raise
        finally:
            self._turn.release()

    def _keep(self) -> Any:
        kept, now = self._kept, time.monotonic()
        if not (kept and kept._sock and kept.pid == os.getpid() and now < self._fresh_until):
            self._let_go()
            self._kept = self.connection_pool.get_connection()
        self._fresh_until = now + _FRESH_SECONDS
        return self._kept

    def _let_go(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            self.connection_pool.release(kept)


def _pack(words: tuple[Any, ...], connection: Any) -> Any:
    try:
        return [hiredis.pack_command(words)]
    except (TypeError, UnicodeEncodeError):  # redis-py looks at each word, and replaces or refuses the odd one
        return connection.pack_command(*words)
