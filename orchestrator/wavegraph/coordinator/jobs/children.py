"""Starts, retries and cancels child runs, and gives their parents the results.

A message only names a parent's wait. It is posted whenever that wait or its child changes, and the handler does
whatever is missing by then. So messages may be repeated, late or out of order.

    the wait is      the child is             so
    open             not started              start it, unless the parent has been sent a refusal
    open             running or paused        nothing
    open             ended or deleted         report that to the parent
    opened again     ended, and not done      retry it, once for each opening
    withdrawn        running or paused        cancel it
    resolved         done                     release it to retention
    deleted          anything                 cancel and release it
    archived         anything                 nothing, until a retry brings the parent back
"""

from __future__ import annotations

from functools import partial

from wavegraph import engine
from wavegraph.engine.recovery import compatibility
from wavegraph.exceptions import (
    DamagedRecord,
    DoNotRetry,
    InvalidInput,
    RunConflict,
    StateCollision,
    UnknownGraph,
    UnknownRun,
)
from wavegraph.model.facts import Cancelled
from wavegraph.model.formats import NewerFormat
from wavegraph.model.outbox import Link
from wavegraph.model.rows import ENDED, Wait
from wavegraph.model.state import State
from wavegraph.nodes.inputs import private_values
from wavegraph.store.catalog import Catalog
from wavegraph.store.children import Child, Children, Origin
from wavegraph.store.database import Database
from wavegraph.store.runs import Request, Runs, StoredRun
from wavegraph.values.children import ChildCall, Reply

_DELETED = "it is not started a second time. For a new child, retry this run with fresh=True"


class ChildRuns:
    def __init__(self, database: Database) -> None:
        self._children = Children(database)
        self._catalog = Catalog(database)
        self._runs = Runs(database)

    def reconcile(self, link: Link) -> None:
        """Look again after each start or retry, since the wait may have been withdrawn while that was under way."""
        while True:
            try:
                if not self._act(link):
                    return
            except UnknownRun:  # The parent or the child has just been deleted, which the next look finds.
                continue

    def _act(self, link: Link) -> bool:
        """Returns whether to look again."""
        parent = self._children.parent(link)
        wait = parent.waits.peek(link.wait) if parent else None
        if parent and wait is None:  # A failover has taken the wait back. Opening it again posts a new message.
            return False
        child = self._children.child(link)
        if parent is None and child.is_called and self._children.is_parent_archived(link):
            return False
        if parent is None or wait is None or wait.closed is not None:
            self._let_go(link, wait, child)
            return False
        call, origin = ChildCall(parent, wait), Origin(link, wait)
        if not child.was_started:
            if self._children.was_refused(origin):
                return False
            reply = self._start(origin, call)
        elif call.ask.kind == "spawn":
            reply = call.started()
        elif child.status is None:
            reply = call.failed("deleted", _DELETED)
        elif child.status in ENDED:
            reply = self._after_end(link, call, child)
        else:
            if child.opening < wait.openings:
                self._children.adopt(link, wait.openings)
            return False
        if reply:  # A quarantined parent refuses it, and posts the link again when it is retried.
            refuses = origin if reply.fact.is_refused else None
            self._runs.request(link.parent, Request(reply.fact, reply.values, refuses=refuses))
        return reply is None

    def _let_go(self, link: Link, wait: Wait | None, child: Child) -> None:
        is_unwanted = wait is None or wait.result is None
        if is_unwanted and child.is_called and child.status not in ENDED:
            opening = wait.openings if wait else child.opening
            self._runs.request(link.child, Request(Cancelled(), cancels=True, opening=opening))
        if child.is_called and (wait is None or (wait.result is not None and wait.failed_in is None)):
            self._children.release(link)

    def _start(self, origin: Origin, call: ChildCall) -> Reply | None:
        ask, private = call.ask, self._private(origin.link, call)
        try:
            record, fact = call.new_run(self._catalog.current(ask.graph), private)
            if self._runs.submit(record, fact, private, origin) == origin.link.child:
                return None
            if ask.kind == "spawn":  # As for `submit`, a run with this id, graph and input counts as this one.
                return call.started()
            raise RunConflict(
                f"the id {ask.run_id!r} belongs to a run that this call did not start. Choose another id."
            )
        except NewerFormat:
            raise
        except (DamagedRecord, DoNotRetry, InvalidInput, RunConflict, UnknownGraph) as error:
            return call.refused(error)

    def _after_end(self, link: Link, call: ChildCall, child: Child) -> Reply | None:
        try:
            return self._runs.read(link.child, partial(self._retry_or_report, link, call, child))
        except NewerFormat:
            raise
        except (DamagedRecord, InvalidInput, StateCollision, UnknownGraph) as error:
            return call.failed("failed", str(error))

    def _retry_or_report(self, link: Link, call: ChildCall, child: Child, stored: StoredRun) -> Reply | None:
        if stored.status not in ENDED:  # Someone has just retried it.
            return None
        if stored.status != "done" and child.opening < call.wait.openings:
            topology, private = self._catalog.current(call.ask.graph), self._private(link, call)
            try:
                fact = compatibility.retry_fact(topology, stored.record, private)
            except compatibility.Incompatible as obstacles:
                return call.failed(stored.status, f"it cannot be retried, because {obstacles}")
            retry = Request(fact, private=private, ended_revision=stored.revision, opening=call.wait.openings)
            self._runs.request(link.child, retry)
            return None
        if stored.fault:
            return call.failed("failed", f"no coordinator could advance it: {stored.fault}")
        return call.ended(engine.result(stored.record), stored.record.root.stalls)

    def _private(self, link: Link, call: ChildCall) -> State:
        handles = call.ask.private
        return private_values(handles, self._children.private(link.parent, [*handles, *handles.values()]))
