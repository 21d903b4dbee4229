"""Gathers a task's inputs from its claim, a cache of what cannot change, and Redis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from wavegraph.model.commands import Task
from wavegraph.model.state import SEGMENTED, Ref, is_handle
from wavegraph.nodes.inputs import Inputs
from wavegraph.store.batcher import Reply, settled
from wavegraph.store.database import Database
from wavegraph.store.leases import Claim, Leases, Preloaded
from wavegraph.store.records import StoredRows
from wavegraph.values.cache import ByteCache
from wavegraph.values.record import Record

_BYTES_A_KEY = 200


class _MustRead(Exception):
    """An input is neither preloaded nor cached."""


class InputReader:
    def __init__(self, database: Database, leases: Leases) -> None:
        self._database = database
        self._leases = leases
        self._values: ByteCache[str] = ByteCache(64 * 2**20)
        self._snapshots: ByteCache[dict[str, Ref]] = ByteCache(16 * 2**20)

    def inputs(self, uid: str, claim: Claim, task: Task) -> Reply[Inputs]:
        """The reply is ready at once, unless something has to be read."""
        gather = partial(self._gather, uid, claim.preloaded, task)
        try:
            return settled(gather(may_read=False))
        except _MustRead:
            return self._leases.batcher.blocking(partial(gather, may_read=True))

    def _gather(self, uid: str, preloaded: Preloaded, task: Task, *, may_read: bool) -> Inputs:
        source = _CachedRows(self._database, uid, None, self._values, preloaded, may_read)
        record = Record(source=source, complete=False)
        if (refs := self._snapshots.get((uid, task.snapshot))) is None:
            refs = dict(record.refs(task.snapshot))
            self._snapshots.put((uid, task.snapshot), refs, len(refs) * _BYTES_A_KEY)
        handles = [ref for ref in (*refs.values(), *(task.output or {}).values()) if is_handle(ref)]
        if (private := [*task.private, *handles]) and not may_read:
            raise _MustRead
        inputs = Inputs.read(task, refs, record, self._leases.private(uid, private))
        if task.item is not None or task.path:  # Many tasks of a map may read this state, so each value is joined once.
            for key, ref in refs.items():
                if ref.startswith(SEGMENTED):
                    self._values.put(ref, inputs.state[key], len(inputs.state[key]))
        return inputs


@dataclass
class _CachedRows(StoredRows):
    cache: ByteCache[str]
    preloaded: Preloaded
    may_read: bool

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]:
        found = {ref: self.cache.get(ref) for ref in refs}
        missing = [ref for ref, text in found.items() if text is None]
        for ref, text in zip(missing, super().values(missing) if missing else (), strict=True):
            if text is not None:
                self.cache.put(ref, text, len(text))
                found[ref] = text
        return [found[ref] for ref in refs]

    def _read(self, key: str, fields: Sequence[str]) -> list[str | None]:
        found: dict[str, str | None] = dict(self.preloaded.values)
        if key == self.database.keys.run(self.uid):
            found = {**self.preloaded.rows, "revision": None}  # A task's rows are read whatever the run's revision.
        if missing := [name for name in fields if name not in found]:
            if not self.may_read:
                raise _MustRead
            found.update(zip(missing, super()._read(key, missing), strict=True))
        return [found[name] for name in fields]
