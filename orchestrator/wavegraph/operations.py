"""The requests that can be made of one run or of many. Each is defined once: its arguments, its checks and its fact.

A client applies them to one run, and a coordinator to each run of a bulk action. The others are in `client/`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol
from uuid import uuid4

from wavegraph.engine.recovery import compatibility
from wavegraph.exceptions import RunConflict
from wavegraph.model.bulk import BulkKind
from wavegraph.model.facts import Cancelled
from wavegraph.model.requests import Requester
from wavegraph.model.rows import ENDED
from wavegraph.model.state import State
from wavegraph.store.audit import entry_for
from wavegraph.store.catalog import Catalog
from wavegraph.store.records import Outdated
from wavegraph.store.retention import Retention
from wavegraph.store.runs import Precondition, Request, Runs, StoredRun
from wavegraph.values.requester import requester_of
from wavegraph.values.submission import check_flag, check_names, check_private

if TYPE_CHECKING:
    from wavegraph.client.cluster import ClusterStore


class Store(Protocol):
    """The parts of the store that these operations need, which a coordinator has too."""

    runs: Runs
    catalog: Catalog
    retention: Retention


class Receipt(NamedTuple):
    accepted: bool = True
    """False if there was nothing to do. A request that is refused raises instead."""
    warnings: Sequence[str] = ()
    new_run: tuple[str, str] | None = None
    """The id and uid of the run that the request started."""


@dataclass(kw_only=True)
class Operation(ABC):
    """A request whose arguments were checked when it was built. It names no run, so it can be applied to many."""

    by: str | None = None
    reason: str | None = None
    requester: Requester = field(init=False)
    """What is recorded of `by` and `reason`. Whoever applies a request later, for someone else, sets it to theirs."""

    def __post_init__(self) -> None:
        self.requester = requester_of(self.by, self.reason)

    @abstractmethod
    def apply(self, cluster: ClusterStore, uid: str) -> Receipt:
        """Check the request against the run, and store its fact."""


@dataclass(kw_only=True)
class BulkOperation(Operation):
    """An operation that a bulk action can apply."""

    precondition: Precondition | None = None

    @abstractmethod
    def apply(self, cluster: Store, uid: str) -> Receipt: ...

    def was_applied(self, cluster: Store, uid: str, operation_id: str) -> bool:
        """Whether the run has accepted it under a precondition with that id."""
        return cluster.runs.has_accepted(uid, operation_id)


@dataclass
class CancelRun(BulkOperation):
    undo: bool = True

    def __post_init__(self) -> None:
        check_flag(self.undo, "undo")
        super().__post_init__()

    def apply(self, cluster: Store, uid: str) -> Receipt:
        fact = Cancelled(undo=self.undo, requester=self.requester)
        return Receipt(cluster.runs.request(uid, Request(fact, cancels=True, precondition=self.precondition)))


@dataclass
class DeleteRun(BulkOperation):
    """It has no fact, and is recorded in the audit log, since the run's events go with the run."""

    force: bool = False

    def __post_init__(self) -> None:
        check_flag(self.force, "force")
        super().__post_init__()

    def apply(self, cluster: Store, uid: str) -> Receipt:
        entry = entry_for(self.requester, force=self.force)
        cluster.retention.delete(uid, force=self.force, audit_entry=entry, precondition=self.precondition)
        return Receipt()

    def was_applied(self, cluster: Store, uid: str, operation_id: str) -> bool:
        return not cluster.runs.exists(uid)


@dataclass
class RetryRun(BulkOperation):
    nodes: Iterable[str]
    fresh: bool
    private: State | None

    def __post_init__(self) -> None:
        check_flag(self.fresh, "fresh")
        self.nodes, self.private = check_names(self.nodes, "nodes", "a node's name"), check_private(self.private)
        super().__post_init__()

    def apply(self, cluster: Store, uid: str) -> Receipt:
        return cluster.runs.read(uid, lambda stored: self._apply_at_revision(cluster, stored))

    def _apply_at_revision(self, cluster: Store, stored: StoredRun) -> Receipt:
        run, nodes, private = stored.record.run, list(self.nodes), self.private or {}
        if stored.status not in ENDED:
            raise RunConflict(f"run {run.id!r} is {stored.status}, and only a run that has ended can be retried")
        if stored.status == "done" and not nodes:
            return Receipt(accepted=False)
        # A parent that starts over calls a new child, so a bulk retry of the old one would do its work twice.
        if self.precondition and not (run.undo and run.undo.failed) and cluster.runs.is_called(run.uid):
            raise RunConflict(f"run {run.id!r} is left to its parent {run.parent!r}, whose retry calls a child again")
        topology = cluster.catalog.current(run.graph)
        fresh = uuid4().hex if self.fresh else None
        try:
            fact = compatibility.retry_fact(topology, stored.record, private, nodes=nodes, fresh=fresh)
        except compatibility.Incompatible as obstacles:
            raise RunConflict(f"cannot retry run {run.id!r}: {obstacles}") from None
        fact.requester = self.requester
        warnings = compatibility.warnings(topology, stored.record, private)
        request = Request(fact, private=private, ended_revision=stored.revision, precondition=self.precondition)
        if not cluster.runs.request(run.uid, request):
            now = cluster.runs.glance(run.uid)
            if now.status in ENDED and now.record.run.seq == run.seq and now.revision != stored.revision:
                raise Outdated  # Nobody has retried it. It has only gone on revoking a Celery task.
            raise RunConflict(f"run {run.id!r} has just been retried by someone else")
        return Receipt(warnings=warnings)


def operation_for(action: BulkKind, options: Mapping[str, bool]) -> BulkOperation:
    if action == "retry_all":
        return RetryRun((), options["fresh"], None)
    return CancelRun(options["undo"]) if action == "cancel_all" else DeleteRun(options["force"])
