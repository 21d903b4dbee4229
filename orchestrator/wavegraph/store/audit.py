"""The audit log: who deleted runs, paused graphs, changed schedules and acted in bulk. Only scripts write it."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from heapq import merge
from itertools import islice
from typing import Any, get_args
from uuid import uuid4

from wavegraph.model.codec import Codec
from wavegraph.model.requests import AuditAction, Requester
from wavegraph.store.database import Database
from wavegraph.store.runs import moment
from wavegraph.values import encryption

_ENTRIES_IN_A_READ = 500


@dataclass(frozen=True, kw_only=True)
class AuditEntry(Requester):
    action: AuditAction
    time: datetime
    graph: str | None = None
    run_id: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """What else the request said or found, such as a bulk action's filters."""


_ENTRY: Codec[AuditEntry] = Codec(AuditEntry, "an entry of the audit log")


def entry_for(requester: Requester, *, graph: str | None = None, run_id: str | None = None, **details: Any) -> str:
    """An entry as a script takes it. Its random id tells it from another that says the same."""
    entry_id, said = uuid4().hex, {**vars(requester), "details": details}
    if encryption.current_key_id():  # A script may add the graph, the run's id and details of its own.
        said = {"encrypted": encryption.encrypt(json.dumps(said), f"audit {entry_id}"), "details": {}}
    return json.dumps({"id": entry_id, "graph": graph, "run_id": run_id, **said})


def entry_in(text: str) -> dict[str, Any]:
    """Read a stored entry. Without its key, its reason names that key, so that one entry does not hide the others."""
    entry: dict[str, Any] = json.loads(text)
    if "encrypted" not in entry:
        return entry
    try:
        context = f"audit {entry['id']}"
        said = json.loads(
            encryption.decrypt(entry.pop("encrypted"), context, "an entry of the audit log", required=True)
        )
    except encryption.MissingKey as error:
        said = {"reason": f"({error})", "details": {}}
    return {**entry, **said, "details": said["details"] | entry["details"]}


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(
        self,
        action: AuditAction | None,
        graphs: Collection[str] | None,
        run_id: str | None,
        limit: int,
        before: int | None,
    ) -> tuple[list[AuditEntry], int | None]:
        """One page of entries, newest first, and where the next page starts."""
        actions = [action] if action else get_args(AuditAction)
        newest = merge(*(self._newest(each, before) for each in actions), reverse=True)
        wanted = (
            (score, entry)
            for score, entry in newest
            if (graphs is None or entry.graph in graphs) and run_id in (None, entry.run_id)
        )
        found = list(islice(wanted, limit + 1))
        return [entry for _, entry in found[:limit]], found[limit - 1][0] if found[limit:] else None

    def _newest(self, action: AuditAction, before: int | None) -> Iterator[tuple[int, AuditEntry]]:
        key, bound = self._database.keys.audit(action), "+inf" if before is None else f"({before}"
        while True:
            words = ("ZRANGE", key, bound, "-inf", "BYSCORE", "REV", "LIMIT", 0, _ENTRIES_IN_A_READ, "WITHSCORES")
            found = self._database.command(*words)
            for text, score in zip(found[::2], map(int, found[1::2]), strict=True):
                known = {"action": action, "time": moment(score / 1000).isoformat()}
                yield score, _ENTRY.load(json.dumps(entry_in(text) | known))
                bound = f"({score}"
            if len(found) < 2 * _ENTRIES_IN_A_READ:
                return
