"""Reading a run's record out of Redis, whole if it is small and row by row if not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wavegraph.model.record import Record
from wavegraph.model.values import Ref
from wavegraph.store.database import Database, pairs

FEW_ROWS = 300


class Outdated(Exception):
    """The run has moved on since this record's first row was read."""


@dataclass
class StoredRows:
    database: Database
    uid: str
    revision: str | None
    """`None` reads whatever is there now."""

    def rows(self, names: Sequence[str]) -> Sequence[str | None]:
        revision, *texts = self.database.command("HMGET", self.database.key("run", self.uid), "revision", *names)
        if self.revision not in (None, revision):
            raise Outdated
        return list(texts)

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]:
        return list(self.database.command("HMGET", self.database.key("run", self.uid, "values"), *refs))


def record_of(source: StoredRows, fields: list[str] | None) -> Record:
    """`fields` is the run's whole hash, if it was sent."""
    return Record(rows_among(pairs(fields or [])), source=source, complete=fields is not None)


def rows_among(fields: Mapping[str, str]) -> dict[str, str]:
    """In a run's hash, rows are the fields with a slash in their name."""
    return {name: text for name, text in fields.items() if "/" in name}
