"""The requests that only a client makes of a run. `wavegraph/operations.py` has the base class, and the others."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wavegraph.client import releases
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.history import state_at, waves_of
from wavegraph.engine.ending import rewind
from wavegraph.engine.recovery import compatibility, forking
from wavegraph.exceptions import InvalidInput, RunConflict
from wavegraph.model.codec import digest
from wavegraph.model.facts import Retried
from wavegraph.model.formats import SCHEDULES
from wavegraph.model.requests import ForkRequest
from wavegraph.model.series import IfBusy
from wavegraph.model.state import State, is_own_public
from wavegraph.model.text import listing
from wavegraph.operations import Operation, Receipt
from wavegraph.store.runs import Request
from wavegraph.values.answers import already_resolved, answer_to
from wavegraph.values.encoding import check_keys
from wavegraph.values.labels import check_labels, labels_in
from wavegraph.values.submission import MAP_WINDOW, Input, check_id, check_if_busy, check_private, new_run


@dataclass
class AnswerQuestion(Operation):
    question: str
    value: object

    def __post_init__(self) -> None:
        check_id(self.question, "a question's id")
        super().__post_init__()

    def apply(self, cluster: ClusterStore, uid: str) -> Receipt:
        record = cluster.runs.glance(uid).record
        if self.question in record.run.questions and not cluster.questions.unanswered(uid, [self.question]):
            raise already_resolved(self.question)  # A late answer is told so even if its value is also invalid.
        fact = answer_to(record, self.question, self.value, self.requester)
        if fact.feature:
            workers = releases.serving(record.run.graph, record.run.version)
            releases.require(cluster, fact.feature, f"run {record.run.id!r} cannot take this answer", workers)
        if not cluster.runs.request(uid, Request(fact, record.flush().values, question=self.question)):
            raise already_resolved(self.question)
        return Receipt()


@dataclass
class ForkRun(Operation):
    """The fact goes to a new run, on the graph's current version. The source run is only read."""

    wave: int
    patch: State | None
    private: State | None
    run_id: str | None
    series: str | None = None
    if_busy: IfBusy = "queue"

    def __post_init__(self) -> None:
        check_if_busy(self.if_busy, self.series)
        self.private = check_private(self.private)
        self.patch = check_keys({} if self.patch is None else self.patch, "the patch")
        if refused := [key for key in self.patch if not is_own_public(key)]:
            raise InvalidInput(f"a patch sets public keys, not {listing(refused)}. Give private ones as `private`.")
        if self.wave is None:
            raise InvalidInput("a fork needs the number of a wave")
        super().__post_init__()

    def apply(self, cluster: ClusterStore, uid: str) -> Receipt:
        wave, patch, private = self.wave, self.patch or {}, self.private or {}
        source = cluster.runs.glance(uid).record
        old, topology = source.run, cluster.catalog.current(source.run.graph)
        if old.series is not None and old.pending and not old.pending.is_fork:
            raise RunConflict(f"cannot fork run {old.id!r}: it has not started, so it lacks its series' carried state")
        given = Input.of(state_at(source, wave) | patch | private | {"errors": {}}, topology)
        if first := rewind.undone_from(source, wave):
            raise RunConflict(
                f"cannot fork run {old.id!r} after wave {wave}: its visits from wave {first} on are undone, and the "
                f"fork would take their effects for granted. Fork after wave {first - 1} or an earlier one."
            )
        labels = cluster.runs.summary(uid).labels
        labels = {name: value for name, value in labels.items() if name not in patch or name not in topology.labels}
        labels |= check_labels(labels_in(topology, Input.of(patch, topology).public))
        record, submitted = new_run(
            replace(topology, labels=()),  # Nodes may have changed those keys since the source got its labels.
            given,
            self.run_id,
            window=MAP_WINDOW,
            deadline=old.deadline,
            priority=old.priority,
            labels=labels,
            series=self.series,
        )
        if record.run.pending:
            record.run.pending.is_fork = True
        record.run.input = digest(old.uid, wave, Input.of(patch).digest)  # Only the same fork counts as a repeat.

        if old.scheduled_for:
            record.run.scheduled_for = old.scheduled_for
            record.run.features.append(SCHEDULES)
        releases.require_for_run(cluster, record.run)

        # The fork needs the source's private keys, except those that only the dropped waves wrote.
        waves = waves_of(source, range(1, source.root.waves + 1))
        later = {key for each in waves[wave:] for keys in each.wrote.values() for key in keys}
        earlier = {key for each in waves[:wave] for keys in each.wrote.values() for key in keys}
        needed = [key for key in old.private if key not in later - earlier]
        record.run.private = list(dict.fromkeys([*needed, *private]))

        forking.descend(source, wave, record, {key: submitted.state[key] for key in patch})
        if wave:  # Copy the kept waves on the source's version. A retry then moves the fork to the current one.
            record.run.version = old.version
            if cluster.database.archive:
                cluster.database.archive.revive(old.graph, old.version)
            forking.fork(cluster.catalog.topology(old.version), source, waves[:wave], record, cluster.database.now())
            if problems := compatibility.obstacles(topology, record):
                raise RunConflict(f"cannot fork run {old.id!r} after wave {wave}: {'; '.join(problems)}")
        warnings = compatibility.warnings(topology, record, private, is_fork=True)
        request = ForkRequest(self.requester, old.id, wave)
        fact = Retried(version=topology.version, fork=request) if wave else replace(submitted, fork=request)
        new_uid = cluster.runs.submit(record, fact, private, if_busy=self.if_busy)
        return Receipt(warnings=warnings, new_run=(record.run.id, new_uid))
