"""Our additions to redis-py's connections: they leave a server that is no longer the primary."""

from __future__ import annotations

from typing import Any

import redis

_UNBLOCKED = "UNBLOCKED force unblock"  # how a server ends BRPOP and WAIT when it becomes a replica


class FailoverError(redis.ConnectionError):
    """The server takes no writes for now. The text says why, and follows "Redis at URL"."""


class Primary:
    """What the connections to one endpoint know of its primary."""

    moves = 0
    """How often the primary has moved. A connection that was made before the latest move is outdated."""


class Connection:
    """Mixed into a pool's connection class, whatever its transport."""

    _sock: Any

    def __init__(self, *, primary: Primary, **options: Any) -> None:
        super().__init__(**options)
        self._primary = primary
        self._moves = primary.moves

    def is_outdated(self) -> bool:
        """Whether the primary has moved since this connection was made. Whoever keeps a connection must ask."""
        return self._sock is not None and self._moves != self._primary.moves

    def connect(self) -> None:
        """Connect anew if the connection is outdated. A pool calls this whenever it hands a connection out."""
        this: Any = super()
        if self.is_outdated():
            this.disconnect()
        this.connect()

    def _connect(self) -> Any:
        this: Any = super()
        self._moves = self._primary.moves
        return this._connect()

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        """Read a reply. If it shows that the server is a replica, all the endpoint's connections become outdated.

        After a failover behind one host name, old connections stay on the replica, and only new ones reach the primary.
        """
        this: Any = super()
        try:
            return this.read_response(*args, **kwargs)
        except redis.ResponseError as error:
            if not (isinstance(error, redis.ReadOnlyError) or str(error).startswith(_UNBLOCKED)):
                raise
            if self._moves == self._primary.moves:
                self._primary.moves += 1
            this.disconnect()
            raise FailoverError("is a replica, and takes no writes") from None


def following(primary: Primary, pool: redis.ConnectionPool) -> redis.ConnectionPool:
    """Make a new pool's connections follow the primary. Returns the pool."""
    pool.connection_class = type("Connection", (Connection, pool.connection_class), {})
    pool.connection_kwargs["primary"] = primary
    return pool
