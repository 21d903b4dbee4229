"""What a series carries from run to run: the refs of some keys, and a *store* that has each of their values once.

A run reads the store that it was given with its turn, and keeps only its new values. When it ends as done, the same
script names it in the series' field `done`, and from then on its `RunRow.carried` is the carried state. *Settling*
copies the values that the store lacks, moves the refs to the field `carried`, and clears `done`. Until then, the run is
not deleted and the next one does not start.

Values that have been overwritten stay in a store, since earlier runs may still show them. Once they are half of it, the
series starts a new store, as it does when the encryption key has changed, so that a store has one key.
A store goes with the last of its readers, which are the series and the runs.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import digest
from wavegraph.model.formats import NewerFormat
from wavegraph.model.state import Ref, State, is_stored
from wavegraph.store.ciphers import RunCipher, carried_refs, enclosed, encrypt_values, stored_name
from wavegraph.store.database import Database
from wavegraph.store.parts import hash_batches
from wavegraph.store.records import StoredRows, check_run_format
from wavegraph.values import encryption
from wavegraph.values.blobs import blobs_in
from wavegraph.values.encoding import dumps
from wavegraph.values.record import Record

logger = logging.getLogger("wavegraph")

_SPARE_BYTES = 2**16


class _Head(NamedTuple):
    """Fields of the series' hash."""

    done: str | None
    """The uid of a run and when it ended."""
    carried: str | None
    store: str | None
    bytes: str | None
    """The size of the store's values."""
    first_bytes: str | None
    """That size when the store was begun."""


class Carried:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def state(self, series: str) -> State:
        head = self._head(series)
        while True:
            try:
                record, refs, _ = self._read(series, head)
                return record.public(refs)
            except DamagedRecord:  # The run or the store may have been deleted since the head was read.
                if head == (head := self._head(series)):
                    raise

    def settle(self, series: str) -> None:
        """Make the series independent of the run that was last done. A damaged run carries nothing."""
        while (head := self._head(series)).done:
            try:
                if self._copy(series, head):
                    return
            except NewerFormat:
                raise
            except DamagedRecord as error:
                if self._write(series, head, head.store, self._length(head.store), {}, head.carried or "{}"):
                    logger.error("the series %r goes on without the state of its last run: %s", series, error)

    def _head(self, series: str) -> _Head:
        return _Head(*self._database.command("HMGET", self._keys.series(series), *_Head._fields))

    def _read(self, series: str, head: _Head) -> tuple[Record, dict[str, Ref], bool]:
        """Where the carried values are, their refs, and whether that is a run which holds blobs."""
        if not head.done:
            source = StoredRows(self._database, "", None)
            source.store = head.store
            return Record(source=source), carried_refs(head.carried or "{}", series), False
        uid = head.done.split()[0]
        *stamp, has_blobs = self._database.command("HMGET", self._keys.run(uid), "format", "features", "blobs")
        check_run_format(*stamp)
        record = Record(source=StoredRows(self._database, uid, None), complete=False)
        return record, record.run.carried, bool(has_blobs)

    def _copy(self, series: str, head: _Head) -> bool:
        """Returns False if someone else has changed the series or its store meanwhile."""
        record, refs, has_blobs = self._read(series, head)
        key_id = RunCipher.of(self._database, str(head.done).split()[0]).key_id
        has_other_key = encryption.key_id_of((head.carried or "").removeprefix('"')) != key_id
        stored, store = [ref for ref in refs.values() if is_stored(ref)], head.store
        record.load_sizes(stored)
        needed = max(sum(map(record.size, stored)), int(head.first_bytes or 0))
        if not stored:
            store = None
        elif not store or has_other_key or int(head.bytes or 0) > 2 * needed + _SPARE_BYTES:
            store = encryption.keyed(digest(head.done), key_id)
        length = self._length(store)
        values = self._lacking(store, record, stored, key_id) if store else {}
        *early, last = hash_batches(encrypt_values(values, key_id)) or [{}]
        for batch in early:
            if not self._write(series, head, store, length, batch):
                return False
            length += len(batch)
        # A run holds the blobs that it was given with its turn. So if it holds none, neither does the series.
        blobs = blobs_in(*record.texts(refs).values()) if has_blobs else None
        carried = enclosed(dumps(refs), f"carried {series}", key_id)
        return self._write(series, head, store, length, last, carried, sum(map(len, values.values())), blobs)

    def _lacking(self, store: str, record: Record, refs: list[Ref], key_id: str) -> dict[Ref, str]:
        """The values that the store lacks. Each comes after its parts, so a store that has a value has all of it."""
        lacking: dict[Ref, str] = {}
        level, key = refs, self._keys.carried_values(store)
        while level := [ref for ref in dict.fromkeys(level) if is_stored(ref) and ref not in lacking]:
            is_there = self._database.pipeline(("HEXISTS", key, stored_name(ref, key_id)) for ref in level)
            new = [ref for ref, found in zip(level, is_there, strict=True) if not found]
            record.load_values(new)
            lacking |= {ref: record.values[ref] for ref in new}
            level = [part for ref in new for part in _parts(record, ref)]

        def parts_first(refs: Iterable[Ref]) -> Iterator[tuple[Ref, str]]:
            for ref in refs:
                if (text := lacking.pop(ref, None)) is not None:
                    yield from parts_first(_parts(record, ref))
                    yield ref, text

        return dict(parts_first(refs))

    def _length(self, store: str | None) -> int:
        return int(self._database.command("HLEN", self._keys.carried_values(store))) if store else 0

    def _write(
        self,
        series: str,
        head: _Head,
        store: str | None,
        length: int,
        values: dict[Ref, str],
        carried: str | None = None,
        size: int = 0,
        blobs: list[str] | None = None,
    ) -> bool:
        given: dict[str, object] = {
            "store": store,
            "length": length,
            "values": values,
            "carried": carried,
            "bytes": size,
        }
        given["blobs"] = False if blobs is None else blobs
        return bool(self._database.script("carry", series=series, done=head.done, **given))


def _parts(record: Record, ref: Ref) -> list[Ref]:
    return [part for _, part in node.parts] if (node := record.segments(ref)) else []
