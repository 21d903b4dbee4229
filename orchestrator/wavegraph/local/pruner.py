"""Drops the states that a run has moved past, so that a long loop does not keep every value it ever had."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from wavegraph.checkpoints.document import refs_in, snapshots_in_use
from wavegraph.model.events import EVENT, GraphStreamEvent
from wavegraph.model.state import is_handle
from wavegraph.values.record import Record

_LEAST_BYTES = 2**20
_PRIVATE_BYTES = 2**16  # a guess, since a private value may be any object


class Pruner:
    """Prunes when the record has doubled since the last time, so the total cost is linear in the size of the run."""

    def __init__(self, record: Record, private: dict[str, Any]) -> None:
        self._record = record
        self._private = private
        self._counted = len(record.values), len(private)
        self._allowance = _LEAST_BYTES

    def after_step(self, unread: Iterable[GraphStreamEvent]) -> None:
        values, (old_values, old_private) = self._record.values, self._counted
        self._allowance -= sum(map(len, islice(reversed(values.values()), len(values) - old_values)))
        self._allowance -= (len(self._private) - old_private) * _PRIVATE_BYTES
        if self._allowance < 0:
            self._prune(unread)
            kept = sum(map(len, [*values.values(), *self._record.rows.values()]))
            self._allowance = _LEAST_BYTES + kept + len(self._private) * _PRIVATE_BYTES
        self._counted = len(values), len(self._private)

    def _prune(self, unread: Iterable[GraphStreamEvent]) -> None:
        record = self._record
        record.flush()
        in_use = {
            f"patch/{snapshot.scope}/{index}"
            for snapshot in snapshots_in_use(record)
            for index in range(snapshot.base, snapshot.top + 1)
        }
        for name in record.rows:
            if name.startswith("patch/") and name not in in_use:
                del record.patches[name.removeprefix("patch/")]
        record.flush()
        needed = refs_in(record.rows, map(EVENT.dump, unread))
        needed.update(record.stored_texts(needed & record.values.keys()))
        for ref in record.values.keys() - needed:
            del record.values[ref]
        for handle in [name for name in self._private if is_handle(name) and name not in needed]:
            del self._private[handle]
