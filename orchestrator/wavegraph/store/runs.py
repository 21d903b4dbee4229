"""What a client does in Redis: submit a run, find it, read it, and make requests of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from wavegraph.exceptions import ArchiveUnavailable, ConfigurationError, RedisUnavailable, RunConflict, UnknownRun
from wavegraph.model.events import GraphStreamEvent, known_events
from wavegraph.model.facts import FACT, Fact, Retried, SignalFact, Submitted
from wavegraph.model.outbox import Link
from wavegraph.model.rows import Status
from wavegraph.model.series import IfBusy, SeriesBusy
from wavegraph.model.state import Ref
from wavegraph.model.text import did_you_mean
from wavegraph.settings import bounds
from wavegraph.store.children import Origin
from wavegraph.store.ciphers import RunCipher, keys_among, keys_in, require_keys
from wavegraph.store.contents import read_contents
from wavegraph.store.database import Database, lacks_archive
from wavegraph.store.labels import label_fields, labels_of
from wavegraph.store.parts import hash_batches
from wavegraph.store.records import (
    FEW_ROWS,
    Outdated,
    StoredRows,
    check_run_format,
    fact_of,
    format_fields,
    needs_composition,
    record_of,
    rows_among,
)
from wavegraph.values import encryption
from wavegraph.values.blobs import blobs_in
from wavegraph.values.encoding import encode
from wavegraph.values.record import Record
from wavegraph.values.views import with_values

T = TypeVar("T")

_EVENTS_IN_A_READ = 500
_IDS_TO_SUGGEST_FROM = 200
_REQUIRED_IN_A_SUMMARY = ("id", "graph", "status", "created", "changed")


@dataclass(frozen=True)
class RunSummary:
    id: str
    graph: str
    status: Status
    created: datetime
    changed: datetime
    """When it got this status."""
    seq: int
    """The `seq` of its latest event."""
    blocked: str | None = None
    """Why it cannot go on, if a deploy has stranded it."""
    parent: str | None = None
    """The id of the run that called or spawned it."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    series: str | None = None


@dataclass(frozen=True)
class StoredRun:
    record: Record
    revision: str
    status: Status
    """What clients see: `running` as soon as a request is accepted, before the engine has seen it."""
    fault: str | None
    """Why it was quarantined, if it was."""


@dataclass(frozen=True)
class Unread:
    """The facts that no coordinator has read yet."""

    since: float | None
    """When the oldest was added."""
    is_cancelling: bool
    is_signal: bool = False
    """The oldest is a signal."""
    was_signalled: bool = False
    """The run has accepted a signal at some time, so it needs a feature that its record may not list yet."""
    needs_composition: bool = False
    """One of the oldest is an outcome with a `Replace` or several labels, which is another such feature."""
    key_ids: frozenset[str] = frozenset()
    """The encryption keys that the run and these facts need."""


class Precondition(NamedTuple):
    """Makes a request count only once, and only while the run has the status that it had when it was chosen."""

    operation_id: str
    status: Status
    changed: str

    @property
    def expected(self) -> str:
        """As `has_changed` in `lua/lib/runs.lua` takes it."""
        return f"{self.status} {self.changed}"


@dataclass(frozen=True)
class Request:
    """A fact that a client adds to a run, and the conditions under which the run accepts it."""

    fact: Fact
    values: Mapping[Ref, str] = field(default_factory=dict)
    private: Mapping[str, Any] = field(default_factory=dict)
    ended_revision: str | None = None
    """The run must have ended, at this revision. With `None`, the run must not have ended."""
    question: str | None = None
    """This question must be open, and accepts no other answer afterwards."""
    cancels: bool = False
    """The run accepts no answer afterwards."""
    most_signals: int | None = None
    """The fact is a signal, and the run must have been sent fewer than this in all."""
    opening: int | None = None
    """For a parent's cancel or retry of its child, the `Wait.openings` that it acts for."""
    refuses: Origin | None = None
    """The fact says that no child was started for this wait. None must have been, and none is afterwards."""
    id: str | None = None
    """A run takes only the first request with this id."""
    precondition: Precondition | None = None


class EventBatch(NamedTuple):
    events: list[GraphStreamEvent]
    last_seq: int
    """Where the next read goes on from."""
    is_last: bool
    """No event follows until someone answers or retries."""


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def submit(
        self,
        record: Record,
        fact: Submitted | Retried,
        private: Mapping[str, Any],
        origin: Origin | None = None,
        *,
        if_busy: IfBusy = "queue",
        schedule: str | None = None,
        firing: Mapping[str, object] | None = None,
        trigger: str | None = None,
    ) -> str:
        """Returns the uid of the run with this id, which is an earlier one if the submit is a repeat.

        A run that `new_run` has given a series joins it, or else `SeriesBusy` is raised.
        `schedule` is the key of the schedule that the run is of. `firing` is a change to that schedule, which is stored
        with the run. If the schedule has been written since it was read, neither is stored.
        `trigger` is the audit log's entry for a run that someone has asked the schedule for.
        """
        run, changes = record.run, record.flush()
        cipher = RunCipher.new(run.uid)
        *early_rows, rows = hash_batches(cipher.encrypt_rows(changes.rows))
        *early_values, values = hash_batches(cipher.encrypt_values(changes.values)) or [{}]
        for fields, texts in [*((each, {}) for each in early_rows), *(({}, each) for each in early_values)]:
            self._database.script(
                "preload", uid=run.uid, fields=fields, values=texts, plain_client=self._database.plain_client()
            )
        blobs = blobs_in(FACT.dump(fact), *filter(None, (changes.rows | changes.values | _json(private)).values()))
        rows = rows | label_fields(run.labels) | format_fields([*run.features, *cipher.features()])
        archive = self._database.archive
        send = partial(
            self._database.script,
            "submit",
            uid=run.uid,
            id=run.id,
            graph=run.graph,
            version=run.version,
            input=encryption.keyed_with_id(run.input),
            fact=cipher.encrypt_fact(fact),
            fields={**rows, "priority": run.priority, **(origin.fields(run) if origin else {})},
            values=values,
            private=cipher.encrypt_private(_json(private)),
            blobs=blobs,
            preloaded=sum(map(len, [*early_rows, *early_values])),
            parent=origin and origin.link.parent,
            wait=origin and origin.link.wait,
            refusal=origin and origin.refusal,
            series=run.series,
            if_busy=if_busy,
            most_queued=bounds().max_queued_runs,
            schedule=schedule,
            firing=firing or False,
            trigger=trigger,
            has_archive=archive is not None,
            plain_client=self._database.plain_client(),
        )
        reply = send(can_ask=archive is not None)
        if archive and reply == "ask the archive":
            with suppress(ArchiveUnavailable, ConfigurationError):  # A submit goes on without it.
                archive.remember_id(run.id)
            reply = send(can_ask=False)
        if reply is None:
            problem = "lost part of the run while it was being stored, in a failover or for lack of memory"
            raise RedisUnavailable(f"Redis at {self._database.endpoint.shown} {problem}. Submit it again.")
        if reply[0] is None:
            raise _refused_by(run.series, *reply[1:])
        uid, graph, given, series = reply
        if graph != run.graph or not encryption.is_form_of(given or "", run.input, f"run {run.id!r}"):
            other = f"of the graph {graph!r}" if graph != run.graph else "with another input"
            raise RunConflict(f"the id {run.id!r} belongs to a run {other}. Choose another id.")
        if series != run.series:
            other = "no series" if series is None else f"the series {series!r}"
            raise RunConflict(f"the id {run.id!r} belongs to a run in {other}. Choose another id.")
        return str(uid)

    def request(self, uid: str, request: Request) -> bool:
        """Returns whether the request's conditions held, and it was accepted."""
        if request.most_signals is not None:  # A full Redis takes the other requests, which help runs to end.
            self._database.script("require_room")
        precondition, cipher = request.precondition, RunCipher.of(self._database, uid)
        operation = precondition.operation_id if precondition else request.id or uuid4().hex
        reply = self._database.script(
            "request",
            uid=uid,
            operation=request.refuses.refusal if request.refuses else operation,
            fact=cipher.encrypt_fact(request.fact),
            format=request.fact.format,
            values=cipher.encrypt_values(request.values),
            private=cipher.encrypt_private(_json(request.private)),
            key_ids=" ".join(encryption.key_ids()),
            blobs=blobs_in(FACT.dump(request.fact), *request.values.values(), *_json(request.private).values()),
            ended_revision=request.ended_revision,
            question=request.question,
            expected=precondition and precondition.expected,
            cancels=request.cancels,
            most_signals=request.most_signals,
            opening=request.opening,
            refused_wait=request.refuses and request.refuses.link.wait,
            plain_client=self._database.plain_client(),
        )
        if isinstance(reply, list):
            require_keys(*reply)
        if reply == "unknown":
            raise self._gone()
        if reply == "superseded":
            raise RunConflict(
                f"run {self.id_of(uid)!r} is not the latest of its series, and only that one can be retried. "
                "Submit its input again, or fork it."
            )
        return bool(reply == "accepted")

    def has_accepted(self, uid: str, operation_id: str) -> bool:
        [found] = self._database.pipeline([("SISMEMBER", self._keys.requests(uid), operation_id)], despite_damage=True)
        return bool(found)

    def exists(self, uid: str) -> bool:
        return bool(self._database.command("EXISTS", self._keys.run(uid)))

    def uid(self, run_id: str) -> str:
        entry, archive = self._database.command("HGET", self._keys.ids(), run_id), self._database.archive
        if entry and " " in entry and not archive:
            raise lacks_archive(f"the run {run_id!r} is archived")
        if uid := self._uid_in(entry, run_id):
            return uid
        recent = self.summaries(self._newest(self._keys.index("", ""), _IDS_TO_SUGGEST_FROM, None)[0])
        raise UnknownRun(f"there is no run {run_id!r}.{did_you_mean(run_id, (run.id for run in recent))}")

    def uids(self, run_ids: list[str]) -> list[str]:
        """The uids of those runs that still exist."""
        found = self._database.command("HMGET", self._keys.ids(), *run_ids) if run_ids else []
        return [uid for uid in map(self._uid_in, found, run_ids) if uid]

    def is_called(self, uid: str) -> bool:
        """Whether a parent has called the run, and has not had it end as done."""
        return bool(self._database.command("HEXISTS", self._keys.run(uid), "caller"))

    def id_of(self, uid: str) -> str | None:
        """The id that people know the run by, unless the run is gone or damaged."""
        [run_id] = self._database.pipeline([("HGET", self._keys.run(uid), "id")], despite_damage=True)
        return run_id and str(run_id)

    def summary(self, uid: str) -> RunSummary:
        if found := self.summaries([uid]):
            return found[0]
        raise self._gone()

    def oldest(self, kinds: list[tuple[str, str]]) -> list[RunSummary]:
        """The run that was submitted first, for each pair of a graph and a status."""
        firsts = self._database.pipeline(("ZRANGE", self._keys.index(status, graph), 0, 0) for graph, status in kinds)
        return self.summaries([uid for found in firsts for uid in found])

    def children(self, uid: str, limit: int, before: int | None) -> tuple[list[RunSummary], int | None]:
        """A page of the runs that it has called or spawned, and where the next starts. Deleted ones leave it short."""
        waits, next_start = self._newest(self._keys.children(uid), limit, before)
        return self.summaries([Link(uid, wait).child for wait in waits]), next_start

    def read(self, uid: str, reader: Callable[[StoredRun], T], *, at_rest_only: bool = False) -> T:
        """Call `reader` on one revision of the run. If a commit comes while it reads, it is called again.

        `at_rest_only` says that `reader` wants the rows only once the run has paused or ended.
        """
        while True:
            try:
                return reader(self._load(uid, at_rest_only=at_rest_only, one_revision=True))
            except Outdated:
                continue

    def glance(self, uid: str) -> StoredRun:
        """Read the run without retrying, however busy it is. A large record's rows may be of several revisions."""
        return self._load(uid, at_rest_only=False, one_revision=False)

    def inbox(self, uid: str) -> Unread:
        oldest, (cancelling, signals, features) = self._database.pipeline(
            [
                ("LRANGE", self._keys.inbox(uid), 0, 99),
                ("HMGET", self._keys.run(uid), "cancelling", "signals", "features"),
            ]
        )
        cipher = RunCipher.of(self._database, uid)
        key_ids = frozenset([*keys_among(features), *keys_in(oldest)])
        fact = fact_of(oldest[0], cipher) if oldest else None
        since, is_signal = fact.at if fact else None, isinstance(fact, SignalFact)
        is_composed = any(needs_composition(entry, cipher) for entry in oldest)
        return Unread(since, bool(cancelling), is_signal, bool(signals), is_composed, key_ids)

    def whole(self, uid: str) -> tuple[Record, list[Fact]]:
        """The whole record at one revision, and its unread facts. A quarantined run's facts are left out."""
        stored = read_contents(self._database, uid)
        fields, values, inbox = stored.fields, stored.values, stored.inbox
        if not fields:
            raise self._gone()
        check_run_format(fields.get("format"), fields.get("features"))
        for part in stored.parts:
            fields |= part["fields"]
            values |= part["values"]
            for name in part["deleted_rows"]:
                fields.pop(name, None)
            del inbox[: part["facts_used"]]
        cipher = RunCipher.with_features(uid, fields.get("features"))
        record = Record(cipher.decrypt_rows(rows_among(fields)), cipher.decrypt_values(values))
        return record, [] if "fault" in fields else [fact_of(entry, cipher) for entry in inbox]

    def events(
        self,
        uid: str,
        after: int,
        most: int = _EVENTS_IN_A_READ,
        select: Callable[[GraphStreamEvent], GraphStreamEvent | None] = lambda event: event,
    ) -> EventBatch:
        """The next events, but for those that `select` drops, and those of a type that only a later release knows."""
        reads = [  # The status is read first, so that no event before a pause or an end is missed.
            ("HMGET", self._keys.run(uid), "format", "features", "status"),
            ("LRANGE", self._keys.events(uid), after, after + most - 1),
        ]
        (found, features, status), texts = self._database.pipeline(reads)
        if status is None:
            raise self._gone()
        check_run_format(found, features)
        cipher = RunCipher.with_features(uid, features)
        texts = [cipher.decrypt(text, "event") for text in texts]
        values = Record(source=StoredRows(self._database, uid, None), complete=False)
        events = [with_values(event, values) for event in map(select, known_events(texts)) if event]
        return EventBatch(events, after + len(texts), status != "running" and len(texts) < most)

    def _newest(self, index: str, limit: int, before: int | None) -> tuple[list[str], int | None]:
        newest = "+inf" if before is None else f"({before}"
        flat = self._database.command("ZREVRANGEBYSCORE", index, newest, "-inf", "WITHSCORES", "LIMIT", 0, limit + 1)
        names, numbers = flat[::2], flat[1::2]
        return names[:limit], int(float(numbers[limit - 1])) if names[limit:] else None

    def _uid_in(self, entry: str | None, run_id: str) -> str | None:
        """An archived run's entry in `ids` goes on after a space, and leaves out a uid that is the same as the id."""
        if entry:
            return entry.partition(" ")[0] or run_id
        return self._database.archive.forgotten_uid(run_id) if self._database.archive else None

    def _gone(self) -> UnknownRun:
        self._database.refuse_without_archive()
        return UnknownRun("the run is no longer in Redis: it expired or was deleted")

    def _load(self, uid: str, *, at_rest_only: bool, one_revision: bool) -> StoredRun:
        found, features, revision, status, fault, fields = self._database.script(
            "load", uid=uid, most_rows=FEW_ROWS, at_rest_only=at_rest_only
        )
        if revision is None:
            raise self._gone()
        check_run_format(found, features)
        fault = RunCipher.with_features(uid, features).decrypt_fault(fault)
        source = StoredRows(self._database, uid, revision if one_revision else None)
        return StoredRun(record_of(source, fields), revision, status, fault)

    def summaries(self, uids: list[str]) -> list[RunSummary]:
        reads: list[tuple[str, ...]] = []
        for uid in uids:
            reads.append(("HMGET", self._keys.run(uid), *_REQUIRED_IN_A_SUMMARY, "parent", "labels", "series"))
            reads.append(("LLEN", self._keys.events(uid)))
        replies, summaries = self._database.pipeline(reads, despite_damage=True), []
        for fields, seq in zip(replies[::2], replies[1::2], strict=True):
            if fields and None not in fields[: len(_REQUIRED_IN_A_SUMMARY)]:
                run_id, graph, status, *times, parent, labels, series = fields
                created, changed = (moment(float(each)) for each in times)
                optional = {"parent": parent, "labels": labels_of(labels), "series": series}
                summaries.append(RunSummary(run_id, graph, status, created, changed, seq or 0, **optional))
        return summaries


def _json(private: Mapping[str, Any]) -> dict[str, str]:
    return {key: encode(value, key) for key, value in private.items()}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _refused_by(series: str | None, reason: str, owner: str = "") -> RunConflict:
    if reason == "other_graph":
        return RunConflict(f"the series {series!r} belongs to the graph {owner!r}. Choose another name, or delete it.")
    if reason == "full":
        return SeriesBusy(f"too many runs wait in the series {series!r}: {bounds().passed('max_queued_runs')}")
    return SeriesBusy(f"the series {series!r} has a run that has not ended, and if_busy is 'reject'")
