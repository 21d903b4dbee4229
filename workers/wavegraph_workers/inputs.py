"""Reads a task's inputs from Redis, and caches the values and snapshots, which never change."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from wavegraph.model.commands import Task
from wavegraph.model.rows import Snapshot
from wavegraph.model.state import Ref, is_handle
from wavegraph.nodes.inputs import Inputs
from wavegraph.store.database import Database
from wavegraph.store.leases import Leases
from wavegraph.store.records import StoredRows
from wavegraph.values.record import Record

_VALUE_BYTES = 64 * 2**20
_SNAPSHOT_KEYS = 100_000


class InputReader:
    def __init__(self, database: Database, leases: Leases) -> None:
        self._database = database
        self._leases = leases
        self._lock = threading.Lock()
        self._values: LRUCache[Ref, str] = LRUCache(_VALUE_BYTES, getsizeof=len)
        self._snapshots: LRUCache[tuple[str, Snapshot], dict[str, Ref]] = LRUCache(
            _SNAPSHOT_KEYS, getsizeof=lambda refs: min(len(refs) + 100, _SNAPSHOT_KEYS)
        )

    def inputs(self, uid: str, task: Task) -> Inputs:
        record = Record(source=_Source(StoredRows(self._database, uid, None), self), complete=False)
        with self._lock:
            refs = self._snapshots.get((uid, task.snapshot))
        if refs is None:
            refs = dict(record.refs(task.snapshot))
            with self._lock:
                self._snapshots[uid, task.snapshot] = refs
        handles = [ref for ref in (*refs.values(), *(task.output or {}).values()) if is_handle(ref)]
        return Inputs.read(task, refs, record, self._leases.private(uid, [*task.private, *handles]))

    def values(self, stored: StoredRows, refs: Sequence[Ref]) -> list[str | None]:
        with self._lock:
            found: dict[Ref, str | None] = {ref: self._values.get(ref) for ref in refs}
        if missing := [ref for ref, text in found.items() if text is None]:
            found.update(zip(missing, stored.values(missing), strict=True))
            with self._lock:
                for ref in missing:
                    if (text := found[ref]) and len(text) <= _VALUE_BYTES:
                        self._values[ref] = text
        return [found[ref] for ref in refs]


@dataclass
class _Source:
    stored: StoredRows
    reader: InputReader

    def rows(self, names: Sequence[str]) -> Sequence[str | None]:
        return self.stored.rows(names)

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]:
        return self.reader.values(self.stored, refs)
