"""Checkpoints in Postgres, one row a thread."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from wavegraph.checkpoints.base import BaseCheckpointer, stored_name
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.exceptions import CheckpointError, ConfigurationError
from wavegraph.extras import needing
from wavegraph.model.codec import digest

if TYPE_CHECKING:
    from psycopg import Connection

# The document is text, since jsonb refuses NUL and reorders keys. The lock is there because two sessions that create
# one table at once collide, IF NOT EXISTS notwithstanding.
_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('wavegraph_checkpoints'));
CREATE TABLE IF NOT EXISTS wavegraph_checkpoints (
    thread text PRIMARY KEY,
    revision text NOT NULL,
    document text NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT now()
)"""
_SELECT = "SELECT document, revision FROM wavegraph_checkpoints WHERE thread = %(name)s"
_DELETE = "DELETE FROM wavegraph_checkpoints WHERE thread = %(name)s RETURNING thread"
_INSERT = """
INSERT INTO wavegraph_checkpoints (thread, revision, document) VALUES (%(name)s, %(revision)s, %(text)s)
ON CONFLICT DO NOTHING RETURNING revision"""
_UPDATE = """
UPDATE wavegraph_checkpoints SET revision = %(revision)s, document = %(text)s, saved_at = now()
WHERE thread = %(name)s AND revision = %(expected)s RETURNING revision"""

_DEFAULTS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30, "client_encoding": "utf8"}


class PostgresCheckpointer(BaseCheckpointer):
    """`url` is anything that libpq takes. The table `wavegraph_checkpoints` is made if it is missing."""

    def __init__(self, url: str) -> None:
        with needing("postgres"):
            from psycopg import ProgrammingError
            from psycopg.conninfo import conninfo_to_dict

        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            self._shown = "{}:{}/{}".format(*(self._options.get(part, "") for part in ("host", "port", "dbname")))
            if "@" in self._shown:  # the tail of a password that was cut at a '/' or an '@'
                raise ValueError
        except (ProgrammingError, ValueError):  # whose text may quote the password
            raise ConfigurationError(
                "the Postgres URL is malformed. It must look like postgresql://user:password@host:5432/database, "
                "with special characters in its password percent-encoded."
            ) from None
        self._lock = threading.Lock()
        self._connections: dict[int, Connection] = {}
        """By process id, since a forked child must neither use nor close its parent's."""

    def delete(self, thread_id: str) -> None:
        self._query(_DELETE, name=stored_name(thread_id))

    def close(self) -> None:
        with self._lock:
            if connection := self._connections.pop(os.getpid(), None):
                connection.close()

    def _read(self, name: str) -> Checkpoint | None:
        row = self._query(_SELECT, name=name)
        return Checkpoint(*row) if row else None

    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        statement = _INSERT if expected is None else _UPDATE
        row = self._query(statement, name=name, text=text, revision=digest(text), expected=expected)
        return row[0] if row else None

    def _query(self, statement: str, **values: str | None) -> tuple[str, ...] | None:
        from psycopg import Error, OperationalError
        from psycopg.errors import UndefinedTable

        try:
            with self._lock:
                connection = self._connected()
                try:
                    return connection.execute(statement, values).fetchone()
                except UndefinedTable:
                    connection.execute(_CREATE)
                except OperationalError:  # the connection may only have gone stale
                    connection = self._connected()
                return connection.execute(statement, values).fetchone()
        except Error as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise CheckpointError(
                f"cannot use the checkpoints in Postgres at {self._shown}: {reason}. Check that the server is up, "
                "the URL's host, port, user and password, and that the user may write to wavegraph_checkpoints."
            ) from None

    def _connected(self) -> Connection:
        from psycopg import connect

        connection = self._connections.get(os.getpid())
        if connection is None or connection.closed:
            # Nothing is prepared, so that a pooler may sit in between.
            connection = connect(**self._options, autocommit=True, prepare_threshold=None)
            self._connections[os.getpid()] = connection
        return connection
