"""What links a child run to its parent in Redis: an index of each run's children, and four fields of the child's hash.

`parent` is the parent's id. `caller` names the wait that may still need the child's result: while it is set, the
scripts post that link whenever the child ends or is deleted, and retention keeps the child. `opening` is the latest
`Wait.openings` that the child has been started, retried or found running for. `withdrawn` is set from the parent's
cancel to the next retry.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from wavegraph.model.outbox import Link
from wavegraph.model.rows import RunRow, Status, Wait
from wavegraph.model.state import State
from wavegraph.store.ciphers import RunCipher
from wavegraph.store.database import Database, member
from wavegraph.store.labels import labels_of
from wavegraph.store.records import StoredRows, check_run_format
from wavegraph.values.record import Record


class Origin(NamedTuple):
    """The opening of a wait that a child run is started for."""

    link: Link
    wait: Wait

    @property
    def refusal(self) -> str:
        """The operation id of the request that refuses this opening. Only that or a start succeeds, never both."""
        return f"refusal {self.link.wait} {self.wait.opened} {self.wait.openings}"

    def fields(self, child: RunRow) -> dict[str, object]:
        caller = {"caller": member(self.link.parent, self.link.wait), "opening": self.wait.openings}
        return {"parent": child.parent, **(caller if self.wait.ask.kind == "call" else {})}


class Child(NamedTuple):
    was_started: bool
    status: Status | None
    """`None` if it has not been started, or has been deleted."""
    is_called: bool
    """It has a `caller`."""
    opening: int


class Children:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def parent(self, link: Link) -> Record | None:
        """The parent's record, whose rows are read as they are needed. `None` if it has been deleted."""
        fields = ("format", "features", "labels")
        found, features, labels = self._database.command("HMGET", self._keys.run(link.parent), *fields)
        if found is None:
            return None
        check_run_format(found, features)
        record = Record(source=StoredRows(self._database, link.parent, None), complete=False)
        if labels and (run := record.runs.peek("")):  # Its child inherits them.
            run.labels = labels_of(labels)
        return record

    def child(self, link: Link) -> Child:
        reads = [  # The index is read first. Otherwise a child that starts between the two would seem deleted.
            ("ZSCORE", self._keys.children(link.parent), link.wait),
            ("HMGET", self._keys.run(link.child), "status", "caller", "opening"),
        ]
        number, (status, caller, opening) = self._database.pipeline(reads)
        return Child(number is not None, status, caller is not None, int(opening or 0))

    def is_parent_archived(self, link: Link) -> bool:
        """For a child whose parent is not in Redis. Otherwise that has been deleted."""
        parent = self._database.command("HGET", self._keys.run(link.child), "parent")
        entry = parent and self._database.command("HGET", self._keys.ids(), parent)
        return bool(entry) and (entry.partition(" ")[0] or parent) == link.parent

    def was_refused(self, origin: Origin) -> bool:
        """The parent's wait may still be open, until a coordinator reads the refusal."""
        return bool(self._database.command("SISMEMBER", self._keys.requests(origin.link.parent), origin.refusal))

    def private(self, uid: str, names: Iterable[str]) -> State:
        """Those of a run's private values that it still has."""
        wanted = list(names)
        texts = self._database.command("HMGET", self._keys.private(uid), *wanted) if wanted else []
        return RunCipher.of(self._database, uid).private_values(wanted, texts)

    def adopt(self, link: Link, opening: int) -> None:
        """Let a child that is still running serve a later opening of its parent's wait."""
        self._database.script("adopt", uid=link.child, opening=opening)

    def release(self, link: Link) -> None:
        """The parent needs the child no more, so retention may delete it."""
        self._database.command("HDEL", self._keys.run(link.child), "caller")
