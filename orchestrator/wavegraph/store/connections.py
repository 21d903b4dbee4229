"""Our additions to redis-py's connections: they follow the primary, and a slow link is not taken for a dead one."""

from __future__ import annotations

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import hiredis
import redis

_UNBLOCKED = "UNBLOCKED force unblock"  # how a server ends BRPOP and WAIT when it becomes a replica
_PIECE_BYTES = 64 * 1024


class FailoverError(redis.ConnectionError):
    """The server cannot keep a write safely for now. The text says why, and follows "Redis at URL"."""


class Primary:
    """What the connections to one endpoint know of its primary."""

    moves = 0
    """How often the primary has moved. A connection that was made before the latest move is outdated."""
    replicas = 0
    """How many replicas could be promoted, if that is known."""
    unfit: frozenset[tuple[str, int]] = frozenset()
    """The addresses of the other servers that could not be, if those are known."""
    servers_down = 0
    """How many of the other servers are down, if that is known."""

    def refresh(self) -> None:
        """Bring these numbers up to date, if there is anyone to ask."""


class Connection:
    """Mixed into a pool's connection class, whatever its transport."""

    _sock: Any
    _sending_seconds = 0.0

    def __init__(self, *, primary: Primary, **options: Any) -> None:
        super().__init__(**options)
        self._primary = primary
        self._moves = primary.moves

    def is_outdated(self) -> bool:
        """Whether the primary has moved since this connection was made. Whoever keeps a connection must ask."""
        self._primary.refresh()
        return self._sock is not None and self._moves != self._primary.moves

    def connect(self) -> None:
        """Connect anew if the connection is outdated. A pool calls this whenever it hands a connection out."""
        this: Any = super()
        if self.is_outdated():
            this.disconnect()
        if self._sock is None:
            self._moves = self._primary.moves  # Noted first, so that a move while it connects makes it outdated.
            this.connect()

    def _connect(self) -> Any:
        this: Any = super()
        sock = this._connect()
        with suppress(AttributeError, OSError):  # on a Unix socket, or a system that lacks the option
            # Otherwise the kernel takes megabytes at once, and their slow departure looks like silence.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * _PIECE_BYTES)
        return sock

    def send_command(self, name: Any, *arguments: Any, **options: Any) -> None:
        """Have hiredis encode the arguments. redis-py does that in Python, and a script or a BRPOP has dozens."""
        self.send_commands([(name, *arguments)], options.get("check_health", True))

    def send_commands(self, commands: Sequence[Sequence[Any]], check_health: bool = True) -> None:
        """Send the commands together."""
        this: Any = super()
        try:
            packed = [b"".join([hiredis.pack_command((*name.split(), *arguments)) for name, *arguments in commands])]
        except (TypeError, UnicodeEncodeError):  # redis-py replaces or refuses what hiredis cannot encode
            packed = this.pack_commands(commands)
        self.send_packed_command(packed, check_health)

    def send_packed_command(self, command: Sequence[bytes], check_health: bool = True) -> None:
        """Send a large command in pieces, because the socket's timeout covers the whole of each `sendall`."""
        this: Any = super()
        if sum(map(len, command)) <= _PIECE_BYTES:
            this.send_packed_command(command, check_health)
            return
        pieces = [
            memoryview(part)[start : start + _PIECE_BYTES]
            for part in command
            for start in range(0, len(part), _PIECE_BYTES)
        ]
        began = time.monotonic()
        this.send_packed_command(pieces, check_health)
        self._sending_seconds = time.monotonic() - began

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        """Read a reply. If it shows that the server is a replica, all the endpoint's connections become outdated.

        After a failover behind one host name, old connections stay on the replica, and only new ones reach the primary.
        """
        this: Any = super()
        if seconds := self._sending_seconds:
            # The end of a large command may still be in a proxy's buffers, so it gets as long again as the rest took.
            self._sending_seconds = 0
            this.can_read(timeout=seconds)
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


@contextmanager
def borrowed(client: redis.Redis) -> Iterator[Any]:
    """One of the client's connections, for commands that are sent together."""
    pool = client.connection_pool
    connection: Any = pool.get_connection()
    try:
        yield connection
    except BaseException:
        connection.disconnect()  # Some replies may be unread.
        raise
    finally:
        pool.release(connection)


def reply_to(command: Sequence[object], client: Any, connection: Any) -> Any:
    """Read the command's reply. An error is returned in its place, unless it says that the server is away."""
    try:
        return client.parse_response(connection, command[0])
    except redis.exceptions.MasterDownError:
        raise
    except redis.ResponseError as error:
        return error
