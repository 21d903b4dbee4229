"""The archive's tables. `docs/archive.md` names the columns that people may query, which must keep their meaning."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from uuid import uuid4

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, Connection, Index, Integer, LargeBinary, Table, Text

MIGRATIONS: list[Callable[[Connection], None]] = []
"""Each takes the tables from one version to the next, starting at 1. A new archive gets the tables below at once."""


def latest_version() -> int:
    return 1 + len(MIGRATIONS)


class Name(sql.TypeDecorator[str]):
    """An id, a name or a label. Postgres cannot store a NUL, so the column has the symbol for one in its place."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sql.Dialect) -> sql.types.TypeEngine[str]:
        # In this collation `lower` changes only ASCII letters, as it does in SQLite and in Redis's scripts.
        return Text(collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: sql.Dialect) -> str | None:
        return value and value.replace("\0", "␀")

    def process_result_value(self, value: str | None, dialect: sql.Dialect) -> str | None:
        return value and value.replace("␀", "\0")


class Time(sql.TypeDecorator[float]):
    """Seconds since the epoch in Python, and a timestamp in UTC in the database."""

    impl = sql.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: sql.Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)

    def process_result_value(self, value: datetime | None, dialect: sql.Dialect) -> float | None:
        return None if value is None else value.replace(tzinfo=value.tzinfo or UTC).timestamp()


metadata = sql.MetaData()

about = Table(
    "wavegraph_archive",
    metadata,
    Column("version", Integer, nullable=False),
    Column("prefix", Text, nullable=False),
    Column("identity", Text, nullable=False),  # Random. Redis has it too, so a process with another archive finds out.
)

runs = Table(
    "wavegraph_runs",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("id", Name, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("graph", Name, nullable=False),
    Column("version", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("ended_at", Time, nullable=False),
    Column("archived_at", Time, nullable=False),
    Column("parent", Name),
    Column("series", Name),
    Column("events", BigInteger, nullable=False),
    Column("failure", Text),
    Column("failed_node", Name),
    Column("error_type", Name),
    Column("caller", Text),  # The uid of an archived parent whose retry would need this run.
    Column("store", Text),  # Of the values that its series carried to it.
    Column("key_ids", Text, nullable=False),  # Of the encryption keys that it needs, with spaces between them.
    Column("stamp", Text, nullable=False),
    Column("head", LargeBinary, nullable=False),
    Index("wavegraph_runs_by_id", "id", postgresql_using="hash"),
    Index("wavegraph_runs_by_number", "number"),
    Index("wavegraph_runs_by_graph", "graph", "number"),
    Index("wavegraph_runs_by_status", "status", "graph", "number"),
    Index("wavegraph_runs_by_creation", "created_at"),
    Index("wavegraph_runs_by_end", "graph", "ended_at"),
    Index("wavegraph_runs_by_arrival", "archived_at"),
)
for _first, *_rest in (("series", "number"), ("caller",), ("store",)):
    _is_set = runs.c[_first].is_not(None)
    _columns = (runs.c[name] for name in (_first, *_rest))
    Index(f"wavegraph_runs_by_{_first}", *_columns, postgresql_where=_is_set, sqlite_where=_is_set)

labels = Table(
    "wavegraph_labels",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("position", Integer, primary_key=True),  # Two names may be stored alike, so the name will not do.
    Column("name", Name, nullable=False),
    Column("value", Name, nullable=False),
    Index("wavegraph_labels_by_value", "name", "value"),
)

contents = Table(
    "wavegraph_contents",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("packed", LargeBinary, nullable=False),
)

blobs = Table(
    "wavegraph_blobs",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("blob", Text, primary_key=True),
    Column("claim", Text, nullable=False),
    Index("wavegraph_blobs_by_blob", "blob"),
)

# The runs of a series share these, as they do in Redis. Otherwise each turn of a conversation would store all of it.
carried = Table(
    "wavegraph_carried",
    metadata,
    Column("store", Text, primary_key=True),
    Column("ref", Text, primary_key=True),
    Column("text", LargeBinary, nullable=False),
)

counts = Table(
    "wavegraph_counts",
    metadata,
    Column("graph", Name, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("key_ids", Text, primary_key=True),
    Column("runs", BigInteger, nullable=False),
)

topologies = Table(
    "wavegraph_topologies",
    metadata,
    Column("version", Text, primary_key=True),
    Column("topology", Text, nullable=False),
)

# Each graph's current version, and its `Override`.
graphs = Table(
    "wavegraph_graphs",
    metadata,
    Column("graph", Name, primary_key=True),
    Column("version", Text, nullable=False),
    Column("retention", sql.Double),
    Column("retention_removed_at", Time),
)


def version_of(connection: Connection) -> int:
    """0 if the tables have yet to be made."""
    if not sql.inspect(connection).has_table(about.name):
        return 0
    return int(connection.execute(sql.select(about.c.version)).scalar_one())


def upgrade(connection: Connection, prefix: str) -> None:
    """Make the tables, or migrate them to this release's version. The caller holds the writers' lock."""
    found = version_of(connection)
    if not found:
        metadata.create_all(connection)
        connection.execute(about.insert().values(version=latest_version(), prefix=prefix, identity=uuid4().hex))
    elif found < latest_version():
        for migrate in MIGRATIONS[found - 1 :]:
            migrate(connection)
        connection.execute(about.update().values(version=latest_version()))
