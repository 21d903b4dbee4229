"""Reading a run's record from Redis, whole if it is small and row by row if it is not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.facts import FACT, Fact, Succeeded
from wavegraph.model.formats import check_format, format_for
from wavegraph.model.state import Ref
from wavegraph.model.upgrades import upgrade
from wavegraph.store.ciphers import RunCipher, require_keys, row_names, value_names, value_size
from wavegraph.store.database import Database, pairs
from wavegraph.values import encryption
from wavegraph.values.record import Record

T = TypeVar("T")

FEW_ROWS = 300
"""A record with no more rows than this is read whole."""

_FIELDS_IN_A_READ = 5_000
_VALUES_IN_A_FIRST_READ = 32
_BYTES_IN_A_READ = 2_000_000


class Outdated(Exception):
    """The run has had a commit since this record's first row was read."""


@dataclass
class StoredRows:
    """Where a `Record` finds the rows and values that it has not read yet."""

    database: Database
    uid: str
    revision: str | None
    """Reading raises `Outdated` once the run has left this revision. `None` reads whatever is there."""
    store: str | None = field(default=None, init=False)
    """Where its series keeps the carried values that it was given. It is looked up once a value is missing."""

    @cached_property
    def cipher(self) -> RunCipher:
        return RunCipher.of(self.database, self.uid)

    def rows(self, names: Sequence[str]) -> Sequence[str | None]:
        fields = _stored_names(names, row_names)
        *texts, revision = self._read(self.database.keys.run(self.uid), [*fields, "revision"])
        if self.revision not in (None, revision):
            raise Outdated
        return [*map(self.cipher.decrypt_rows(_found(fields, texts)).get, names)]

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]:
        return self._own_or_carried(self._values_in, refs)

    def sizes(self, refs: Sequence[Ref]) -> Sequence[int]:
        return self._own_or_carried(self._sizes_in, refs)

    def _own_or_carried(self, read: Callable[[str, Sequence[Ref]], list[T]], refs: Sequence[Ref]) -> list[T]:
        keys = self.database.keys
        found = read(keys.values(self.uid), refs)
        if missing := [index for index, each in enumerate(found) if not each]:
            self.store = self.store or self.database.command("HGET", keys.run(self.uid), "store")
            carried = read(keys.carried_values(self.store), [refs[index] for index in missing]) if self.store else []
            for index, each in zip(missing, carried, strict=False):
                found[index] = each
        return found

    def _values_in(self, key: str, refs: Sequence[Ref]) -> list[str | None]:
        texts: list[str | None] = []
        count = _VALUES_IN_A_FIRST_READ
        while wanted := refs[len(texts) : len(texts) + count]:
            fields = _stored_names(wanted, value_names)
            page = self._read(key, fields)
            texts += map(self.cipher.decrypt_values(_found(fields, page)).get, wanted)
            count = next_page_size(count, page)
        return texts

    def _sizes_in(self, key: str, refs: Sequence[Ref]) -> list[int]:
        fields = [(ref, name) for ref in refs for name in value_names(ref)]
        lengths = zip(fields, self.database.pipeline(("HSTRLEN", key, name) for _, name in fields), strict=True)
        sizes = {ref: value_size(ref, name, length) for (ref, name), length in lengths if length}
        return [sizes.get(ref, 0) for ref in refs]

    def _read(self, key: str, fields: Sequence[str]) -> list[str | None]:
        """Read many fields in batches, so that no command holds Redis up. The last field is read last."""
        batches = (fields[first : first + _FIELDS_IN_A_READ] for first in range(0, len(fields), _FIELDS_IN_A_READ))
        return [text for batch in batches for text in self.database.command("HMGET", key, *batch)]


def _stored_names(names: Sequence[str], forms: Callable[[str], list[str]]) -> Sequence[str]:
    return [form for name in names for form in forms(name)] if encryption.key_ids() else names


def _found(fields: Sequence[str], texts: Sequence[str | None]) -> dict[str, str]:
    return {name: text for name, text in zip(fields, texts, strict=True) if text is not None}


def next_page_size(count: int, page: Iterable[str | None]) -> int:
    """How many fields to read after a page of `count`. It follows their size, which may be bytes or megabytes."""
    size = sum(map(len, filter(None, page)))
    return max(min(count * _BYTES_IN_A_READ // (size + 1), 8 * count, _FIELDS_IN_A_READ), 1)


def record_of(source: StoredRows, fields: list[str] | None) -> Record:
    """`fields` is the run's whole hash, if a script returned it."""
    return Record(
        source.cipher.decrypt_rows(rows_among(pairs(fields or []))), source=source, complete=fields is not None
    )


def rows_among(fields: Mapping[str, str]) -> dict[str, str]:
    """The rows in a run's hash, which are the fields with a slash in their name."""
    return {name: text for name, text in fields.items() if "/" in name}


def format_fields(features: Sequence[str]) -> dict[str, object]:
    """The fields of the run's hash that tell a script whether its release may handle the run."""
    return {"format": format_for(features)} | ({"features": " ".join(features)} if features else {})


def check_run_format(found: str | None, features: str | None) -> None:
    """Raise unless this process can read a run whose hash has these fields."""
    check_format(found, "the run's record", (features or "").split())
    require_keys(features)


def needs_composition(entry: str, cipher: RunCipher) -> bool:
    """Whether an entry of a run's inbox is an outcome that needs that feature. One that cannot be read is not."""
    try:
        return isinstance(fact := fact_of(entry, cipher), Succeeded) and fact.needs_composition
    except DamagedRecord:
        return False


def fact_of(entry: str, cipher: RunCipher) -> Fact:
    """Read an entry of a run's inbox."""
    try:
        found, at, text = entry.split(" ", 2)
        check_format(found, "a fact in the run's inbox")
        fact = upgrade(FACT.load(cipher.decrypt_fact(text)))
        fact.at = float(at)
    except ValueError:
        raise DamagedRecord("a fact in the run's inbox is damaged") from None
    return fact
