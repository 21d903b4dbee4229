"""Reads a task's inputs from Redis, and caches what cannot change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from wavegraph.model.commands import Task
from wavegraph.model.state import SEGMENTED, Ref, is_handle
from wavegraph.nodes.inputs import Inputs
from wavegraph.store.batcher import Reply
from wavegraph.store.database import Database
from wavegraph.store.leases import Claim, Leases
from wavegraph.store.records import StoredRows
from wavegraph.values.cache import ByteCache
from wavegraph.values.record import Record

_BYTES_A_KEY = 200


class InputReader:
    def __init__(self, database: Database, leases: Leases) -> None:
        self._database = database
        self._leases = leases
        self._values: ByteCache[str] = ByteCache(64 * 2**20)
        self._snapshots: ByteCache[dict[str, Ref]] = ByteCache(16 * 2**20)

    def inputs(self, uid: str, claim: Claim, task: Task) -> Reply[Inputs]:
        return self._leases.batcher.blocking(partial(self._read, uid, task))

    def _read(self, uid: str, task: Task) -> Inputs:
        record = Record(source=_CachedRows(self._database, uid, None, self._values), complete=False)
        if (refs := self._snapshots.get((uid, task.snapshot))) is None:
            refs = dict(record.refs(task.snapshot))
            self._snapshots.put((uid, task.snapshot), refs, len(refs) * _BYTES_A_KEY)
        handles = [ref for ref in (*refs.values(), *(task.output or {}).values()) if is_handle(ref)]
        inputs = Inputs.read(task, refs, record, self._leases.private(uid, [*task.private, *handles]))
        if task.item is not None or task.path:  # Many tasks of a map may read this state, so each value is joined once.
            for key, ref in refs.items():
                if ref.startswith(SEGMENTED):
                    self._values.put(ref, inputs.state[key], len(inputs.state[key]))
        return inputs


@dataclass
class _CachedRows(StoredRows):
    cache: ByteCache[str]

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]:
        found = {ref: self.cache.get(ref) for ref in refs}
        missing = [ref for ref, text in found.items() if text is None]
        for ref, text in zip(missing, super().values(missing) if missing else (), strict=True):
            if text is not None:
                self.cache.put(ref, text, len(text))
                found[ref] = text
        return [found[ref] for ref in refs]
