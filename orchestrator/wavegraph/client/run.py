"""`Run`: a handle on one run of a cluster."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from wavegraph import engine
from wavegraph.client.arguments import PAGE_SIZE, check_count, check_timeout, page_start
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.event_filter import EventFilter, check_nodes
from wavegraph.client.explain import Explanation, explain
from wavegraph.client.feeds import RunFeed
from wavegraph.client.fleet import GraphInfo, graph_info
from wavegraph.client.history import ForkSummary, WaveSummary, checkpoint_of, history_of, lineage_of, state_at
from wavegraph.client.migration import with_blocked
from wavegraph.client.operations import AnswerQuestion, ForkRun
from wavegraph.client.page import Page
from wavegraph.client.signals import SignalRun
from wavegraph.client.stream_tokens import LIFETIME, Grant, Signer
from wavegraph.client.subscription import Subscription
from wavegraph.exceptions import (
    DamagedRecord,
    InvalidInput,
    StateCollision,
    WavegraphWarning,
)
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import ENDED, Status, Usage
from wavegraph.model.series import IfBusy
from wavegraph.model.state import State
from wavegraph.operations import CancelRun, DeleteRun, Operation, Receipt, RetryRun
from wavegraph.store.runs import RunSummary, StoredRun
from wavegraph.values.views import interrupt_of

RESULT_ERRORS = (StateCollision, InvalidInput, DamagedRecord)
"""What `Run.result` raises for a run that has failed without a result."""


class Run:
    """Made by a `Client`. It holds only the ids, so every call reads the run as it is now."""

    def __init__(self, cluster: ClusterStore, run_id: str, uid: str) -> None:
        self.id = run_id
        self._cluster = cluster
        self._uid = uid

    def status(self) -> Status:
        return self._cluster.runs.summary(self._uid).status

    def summary(self) -> RunSummary:
        return with_blocked(self._cluster, [self._cluster.runs.summary(self._uid)])[0]

    def children(self, *, limit: int = PAGE_SIZE, cursor: str | None = None) -> Page[RunSummary]:
        """The runs that it has called or spawned, newest first."""
        self._cluster.runs.summary(self._uid)  # Raises if the run is gone.
        summaries, next_start = self._cluster.runs.children(self._uid, limit, page_start(limit, cursor))
        return Page(with_blocked(self._cluster, summaries), next_start)

    def result(self, timeout: float | None = None) -> State:
        """Wait until the run has ended or paused. Raises `TimeoutError` after `timeout` seconds; the run carries on."""
        [result] = self._result(timeout)
        return result

    def events(
        self, after: int = 0, *, types: Iterable[str] | None = None, nodes: Iterable[str] | None = None
    ) -> Iterator[GraphStreamEvent]:
        """Every event whose `seq` is above `after`, past and future, until the run has ended or paused.

        `types` keeps only events of those types, and `nodes` leaves out the events of other nodes.
        """
        return iter(self._events(after, types, nodes))

    def stream_token(
        self,
        *,
        expires_in: float | timedelta = LIFETIME,
        nodes: Iterable[str] | None = None,
        data: Iterable[str] = (),
        answer: Iterable[str] = (),
        approve: Iterable[str] = (),
        cancel: bool = False,
        user: str | None = None,
    ) -> str:
        """A signed token with which an end user's browser follows this run's status, and the text of its `nodes`.

        Anything more is named: the types of other stream `data`, the nodes whose questions they may `answer`, the
        tools whose calls they may `approve`, and whether they may `cancel`. `user` is recorded with their requests.
        """
        grant = Grant.of(expires_in, nodes, data, answer, approve, cancel, user)
        check_nodes(self._cluster.catalog, self._cluster.runs.summary(self._uid).graph, grant.named_nodes)
        return Signer.read().sign(grant.model_copy(update={"uid": self._uid}))

    def interrupts(self) -> list[Interrupt]:
        """The open questions."""
        stored = self._cluster.runs.glance(self._uid)
        if stored.status in ENDED:
            return []
        still_open = self._cluster.questions.unanswered(self._uid, stored.record.run.questions)
        stored.record.waits.load(still_open)
        return [interrupt_of(stored.record, question) for question in still_open]

    def answer(self, interrupt_id: str, value: object, by: str | None = None, *, reason: str | None = None) -> None:
        """Record an answer. Only the first is accepted: any other raises `InterruptAlreadyResolved`."""
        perform(self, AnswerQuestion(interrupt_id, value, by=by, reason=reason))

    def signal(
        self,
        name: str,
        value: object = None,
        id: str | None = None,
        by: str | None = None,
        *,
        reason: str | None = None,
    ) -> None:
        """Send a signal, which the run keeps until a `ctx.receive` takes it. A repeat of a name and `id` is dropped."""
        perform(self, SignalRun(name, value, id, by=by, reason=reason))

    def cancel(self, *, undo: bool = True, by: str | None = None, reason: str | None = None) -> bool:
        """Ask the run to stop. Returns False if it had ended. A run that is just finishing may still finish.

        `undo=False` leaves its visits as they are, and stops any undoing that is under way.
        """
        return perform(self, CancelRun(undo, by=by, reason=reason)).accepted

    def retry(
        self,
        nodes: Iterable[str] = (),
        *,
        fresh: bool = False,
        private: State | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Give an ended run's failed nodes another turn, on the graph's current version. A `done` run stays so.

        `nodes` adds failures that `on_error` handled. `fresh` gives new idempotency keys and empty journals.
        """
        perform(self, RetryRun(nodes, fresh, private, by=by, reason=reason))

    def delete(self, *, force: bool = False, by: str | None = None, reason: str | None = None) -> None:
        """Remove all of an ended run, and free its id. `force` also stops and removes one that has not ended."""
        perform(self, DeleteRun(force, by=by, reason=reason))

    def explain(self) -> Explanation:
        """What the run is waiting for, or what went wrong, and what to do. Print it."""
        return explain(self._cluster, self._uid)

    def describe(self) -> GraphInfo:
        """The version of its graph that the run is on."""
        version = self._cluster.runs.glance(self._uid).record.run.version
        return graph_info(self._cluster, self._cluster.catalog.topology(version))

    def usage(self) -> dict[str, Usage]:
        """What its agents have spent so far, by node."""
        return self._cluster.runs.glance(self._uid).record.run.usage

    def history(self, *, after: int = 0, limit: int | None = None) -> list[WaveSummary]:
        """The waves whose number is above `after`, with what each changed."""
        check_count(after, "after must be the number of a wave, or 0")
        if limit is not None:
            check_count(limit, "limit must be a number of waves")
        return history_of(self._cluster.runs.glance(self._uid).record, after, limit)

    def state(self, wave: int | None = None) -> State:
        """The state after that wave, with its `errors`. Wave 0 gives the input, and `None` the latest."""
        return state_at(self._cluster.runs.glance(self._uid).record, wave)

    def fork(
        self,
        wave: int,
        patch: State | None = None,
        private: State | None = None,
        *,
        run_id: str | None = None,
        series: str | None = None,
        if_busy: IfBusy = "queue",
        by: str | None = None,
        reason: str | None = None,
    ) -> Run:
        """Start a new run from the state after `wave`, with the keys of `patch` replaced. This one is left alone.

        With a `series`, it waits for its turn there, and its state replaces what that series carries once it is done.
        """
        new_run = perform(self, ForkRun(wave, patch, private, run_id, series, if_busy, by=by, reason=reason)).new_run
        assert new_run is not None
        return Run(self._cluster, *new_run)

    def lineage(self) -> list[ForkSummary]:
        """The forks that its state descends from, oldest first. The last one made this run."""
        return lineage_of(self._cluster.runs.glance(self._uid).record)

    def export(self) -> str:
        """The text of a checkpoint file, from which `Graph.run` goes on in one process. This run is left alone."""
        return checkpoint_of(self._cluster, self._uid)

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    def _result(self, timeout: float | None) -> Subscription[State]:
        check_timeout(timeout)

        def read(stored: StoredRun) -> tuple[list[State], bool]:
            if stored.fault:
                raise DamagedRecord(f"run {self.id!r} failed because no coordinator could advance it: {stored.fault}")
            return ([], False) if stored.status == "running" else ([engine.result(stored.record)], True)

        poll = partial(self._cluster.runs.read, self._uid, read, at_rest_only=True)
        channel = self._cluster.database.keys.status_channel(self._uid)
        return Subscription(self._cluster.notifier, channel, self.id, poll, timeout)

    def _events(
        self, after: int, types: Iterable[str] | None, nodes: Iterable[str] | None
    ) -> Subscription[GraphStreamEvent]:
        check_count(after, "after must be the seq of an event, or 0")
        wanted = EventFilter.of(types, nodes)
        feed = RunFeed(self._cluster.database, self._uid, after, wanted.select)

        def start() -> None:
            if wanted.nodes:
                check_nodes(self._cluster.catalog, self._cluster.runs.summary(self._uid).graph, wanted.nodes)

        def poll() -> tuple[list[GraphStreamEvent], bool]:
            return [event for _, event in feed.read_some()], feed.is_at_rest

        return Subscription(self._cluster.notifier, feed.channels, self.id, poll, start=start)


def perform(run: Run, operation: Operation) -> Receipt:
    """Apply an operation to a run. Its warnings point at the line that called `Run`'s method."""
    # A request may be dropped or refused because of its own first try, which the replicas may still lack.
    with run._cluster.database.replicated():
        receipt = operation.apply(run._cluster, run._uid)
    for warning in receipt.warnings:
        warnings.warn(warning, WavegraphWarning, stacklevel=3)
    return receipt
