"""Transactions on the archive's database. All writers take one lock, so each sees all that the others have done."""

from __future__ import annotations

import os
import re
import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from wavegraph.archive import schema
from wavegraph.archive.tables import Tables
from wavegraph.exceptions import ArchiveUnavailable, ConfigurationError
from wavegraph.extras import needing

READ_SECONDS = 30.0
WRITE_SECONDS = 120.0
"""For how long a transaction may last, with its wait for the lock."""

_CONNECT_SECONDS = 5
_LOCK = 0x7761766567726170  # "wavegrap", as the key of an advisory lock


class _Postgres:
    dialect = "postgresql+psycopg://"

    def __init__(self, url: str) -> None:
        with needing("archive"):
            from psycopg import ProgrammingError
            from psycopg.conninfo import conninfo_to_dict

        try:
            given = conninfo_to_dict(url)
            self.shown = "{}:{}/{}".format(*(given.get(part, "") for part in ("host", "port", "dbname")))
            if "@" in self.shown:  # the tail of a password that was cut at a '/' or an '@'
                raise ValueError
        except (ProgrammingError, ValueError):  # whose text may quote the password
            raise ConfigurationError(
                "WAVEGRAPH_ARCHIVE is malformed. It must look like postgresql://user:password@host:5432/database, "
                "with special characters in its password percent-encoded."
            ) from None
        self._options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **given, "client_encoding": "utf8"}

    def connect(self) -> Any:
        import psycopg

        # A prepared statement would keep one plan for a label that few runs have and for one that most have.
        return psycopg.connect(prepare_threshold=None, **self._options)

    @contextmanager
    def begin(self, connection: Connection, *, writes: bool, seconds: float | None) -> Iterator[None]:
        """libpq waits for ever on a server that has frozen, so a timer shuts the socket down."""
        driver: Any = connection.connection.driver_connection
        with closing(socket.socket(fileno=os.dup(driver.fileno()))) as duplicate:

            def hang_up() -> None:
                with suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

            timer = threading.Timer(seconds or threading.TIMEOUT_MAX, hang_up)
            timer.daemon = True
            timer.start()
            try:
                limit = round((seconds or 0) * 1000)
                connection.exec_driver_sql(
                    f"SET TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ'};"
                    f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit};"
                    + (f"SELECT pg_advisory_xact_lock({_LOCK})" if writes else "")
                )
                yield
            finally:
                timer.cancel()


class _SQLite:
    dialect = "sqlite://"

    def __init__(self, path: str) -> None:
        self.shown = str(Path(path).resolve())

    def connect(self) -> Any:
        connection = sqlite3.connect(self.shown, READ_SECONDS, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA journal_mode = WAL")  # Readers then do not wait for a writer.
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    @contextmanager
    def begin(self, connection: Connection, *, writes: bool, seconds: float | None) -> Iterator[None]:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        yield


def _backend_at(url: str) -> _Postgres | _SQLite:
    if url.startswith(("postgresql://", "postgres://")):
        return _Postgres(url)
    if found := re.fullmatch(r"sqlite:///(?!:memory:)(.+)", url):
        return _SQLite(found[1])
    raise ConfigurationError(
        "WAVEGRAPH_ARCHIVE must be postgresql://user:password@host/database, sqlite:///relative/path.db "
        "or sqlite:////absolute/path.db"
    )


class Archive:
    """It connects when first used, and then makes or migrates the tables. It is safe across threads and forks."""

    def __init__(self, url: str, prefix: str) -> None:
        self._backend = _backend_at(url.strip())
        self._prefix = prefix
        self._engines: dict[int, sql.Engine] = {}
        """By process id, since a forked child must neither use nor close its parent's connections."""
        self._is_upgraded = False
        self.shown = self._backend.shown

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[Tables]:
        """Raises `ArchiveUnavailable` if the database fails, and then it is not known whether a write has been kept."""
        try:
            self._upgrade()
            with self._begin(writes=writes, seconds=WRITE_SECONDS if writes else READ_SECONDS) as connection:
                yield Tables(connection, self._identity(connection))
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            self._is_upgraded = False  # The tables may have been dropped.
            # SQLAlchemy's own text quotes the statement's parameters.
            cause = str(getattr(error, "orig", "all its connections are busy")).strip().partition("\n")[0]
            raise ArchiveUnavailable(f"the archive at {self.shown} does not answer: {cause}") from None

    def close(self) -> None:
        if engine := self._engines.pop(os.getpid(), None):
            engine.dispose()

    def _upgrade(self) -> None:
        if self._is_upgraded:
            return
        with self._begin(writes=False, seconds=READ_SECONDS) as connection:
            is_behind = schema.version_of(connection) < schema.latest_version()
        if is_behind:
            with self._begin(writes=True, seconds=None) as connection:
                schema.upgrade(connection, self._prefix)
        self._is_upgraded = True

    def _identity(self, connection: Connection) -> str:
        version, prefix, identity = connection.execute(sql.select(schema.about)).one()
        if version > schema.latest_version():
            raise ArchiveUnavailable(
                f"the archive at {self.shown} has version {version} of the schema, and this release knows up to "
                f"{schema.latest_version()}. Upgrade wavegraph."
            )
        if prefix != self._prefix:
            raise ArchiveUnavailable(
                f"the archive at {self.shown} belongs to the cluster with the prefix {prefix!r}, not {self._prefix!r}. "
                "Give each cluster a database or a schema of its own."
            )
        return str(identity)

    @contextmanager
    def _begin(self, *, writes: bool, seconds: float | None) -> Iterator[Connection]:
        """A connection that the server has closed while it lay in the pool is replaced once."""
        for is_last in (False, True):
            with ExitStack() as stack:
                connection = stack.enter_context(self._engine().connect())
                was_used, connection.info["was_used"] = connection.info.get("was_used"), True
                try:
                    stack.enter_context(self._backend.begin(connection, writes=writes, seconds=seconds))
                except sql.exc.DBAPIError as error:
                    if is_last or not (was_used and error.connection_invalidated):
                        raise
                    continue
                yield connection
                connection.commit()
                return

    def _engine(self) -> sql.Engine:
        if (pid := os.getpid()) not in self._engines:
            pool = {"poolclass": sql.QueuePool, "pool_timeout": _CONNECT_SECONDS}
            self._engines.setdefault(
                pid, sql.create_engine(self._backend.dialect, creator=self._backend.connect, **pool)
            )
        return self._engines[pid]
