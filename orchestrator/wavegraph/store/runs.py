"""What a client does in Redis: submit a run, find it, read it, and make requests of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import uuid4

from wavegraph.exceptions import RunConflict, UnknownRun
from wavegraph.model.codec import check_format
from wavegraph.model.events import EVENT, GraphStreamEvent, with_values
from wavegraph.model.facts import FACT, Answered, Cancelled, Fact, Retried, Submitted
from wavegraph.model.record import Record
from wavegraph.model.rows import Status
from wavegraph.model.text import did_you_mean
from wavegraph.model.values import Ref, encode
from wavegraph.store.database import Database
from wavegraph.store.ledger import fact_of
from wavegraph.store.reading import commands
from wavegraph.store.records import FEW_ROWS, Outdated, StoredRows, record_of, rows_among

T = TypeVar("T")

_EVENTS_IN_A_READ = 500
_IDS_TO_SUGGEST_FROM = 200


@dataclass(frozen=True)
class RunSummary:
    id: str
    graph: str
    status: Status
    created: datetime
    changed: datetime
    """When it got this status."""
    seq: int
    """That of its latest event."""
    blocked: str | None = None
    """Why it cannot go on, if a deploy has stranded it."""


@dataclass(frozen=True)
class StoredRun:
    record: Record
    revision: str
    status: Status
    """What clients see: `running` as soon as a request is accepted, before the record has heard of it."""
    fault: str | None
    """Why coordinators gave up on it, if they did."""


@dataclass(frozen=True)
class Inbox:
    """What a run has been told, and no coordinator has yet acted on."""

    since: float | None
    is_cancelling: bool


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, record: Record, fact: Submitted | Retried, private: Mapping[str, Any]) -> str:
        """Returns the uid of the run with this id, which is an earlier one if the submit is a repeat."""
        run, changes = record.run, record.flush()
        uid, graph, given = self._database.script(
            "submit",
            run.uid,
            run.id,
            run.graph,
            run.input,
            FACT.dump(fact),
            changes.rows,
            changes.values,
            _json(private),
        )
        if (graph, given) != (run.graph, run.input):
            other = f"of the graph {graph!r}" if graph != run.graph else "with another input"
            raise RunConflict(f"the id {run.id!r} belongs to a run {other}. Choose another id.")
        return str(uid)

    def request(
        self,
        uid: str,
        fact: Answered | Cancelled | Retried,
        subject: str = "",
        values: Mapping[Ref, str] | None = None,
        private: Mapping[str, Any] | None = None,
    ) -> bool:
        """Whether it was accepted. `lua/request.lua` says what `subject` is."""
        kind = {Answered: "answer", Cancelled: "cancel", Retried: "retry"}[type(fact)]
        reply = self._database.script(
            "request", uid, uuid4().hex, kind, subject, FACT.dump(fact), values or {}, _json(private or {})
        )
        if reply == "unknown":
            raise _gone()
        return bool(reply == "accepted")

    def uid(self, run_id: str) -> str:
        if uid := self._database.command("HGET", self._database.key("ids"), run_id):
            return str(uid)
        recent, _ = self.page(None, None, _IDS_TO_SUGGEST_FROM, None)
        raise UnknownRun(f"there is no run {run_id!r}.{did_you_mean(run_id, (run.id for run in recent))}")

    def uids(self, run_ids: list[str]) -> list[str]:
        """Of those that still exist."""
        found = self._database.command("HMGET", self._database.key("ids"), *run_ids) if run_ids else []
        return [uid for uid in found if uid]

    def summary(self, uid: str) -> RunSummary:
        if found := self._summaries([uid]):
            return found[0]
        raise _gone()

    def page(
        self, graph: str | None, status: Status | None, limit: int, before: int | None
    ) -> tuple[list[RunSummary], int | None]:
        """Newest first, and where the next page starts."""
        index = self._database.key(f"runs/{status or ''}/{graph or ''}")
        newest = "+inf" if before is None else f"({before}"
        found = self._database.call(
            lambda: self._database.redis.zrevrangebyscore(index, newest, "-inf", 0, limit + 1, withscores=True)
        )
        return self._summaries([uid for uid, _ in found[:limit]]), int(found[limit - 1][1]) if found[limit:] else None

    def read(self, uid: str, reader: Callable[[StoredRun], T], *, at_rest_only: bool = False) -> T:
        """`reader` sees one revision: if the run moves on under it, it is called again."""
        while True:
            try:
                return reader(self._load(uid, at_rest_only=at_rest_only, one_revision=True))
            except Outdated:
                continue

    def glance(self, uid: str) -> StoredRun:
        """No busy run can starve this. In return, the rows of a large record may be of several revisions."""
        return self._load(uid, at_rest_only=False, one_revision=False)

    def inbox(self, uid: str) -> Inbox:
        key = self._database.key
        oldest, is_cancelling = commands(
            self._database, [("LINDEX", key("run", uid, "inbox"), 0), ("HEXISTS", key("run", uid), "cancelling")]
        )
        return Inbox(fact_of(oldest).at if oldest else None, is_cancelling)

    def whole(self, uid: str) -> tuple[Record, list[Fact]]:
        """All of the record at one moment, and the facts that it has yet to see, unless they broke it."""
        key = self._database.key
        reads = [
            ("HGETALL", key("run", uid)),
            ("HGETALL", key("run", uid, "values")),
            ("LRANGE", key("run", uid, "inbox"), 0, -1),
        ]
        fields, values, inbox = commands(self._database, reads, at_once=True)
        if not fields:
            raise _gone()
        check_format(fields.get("format"), "the run's record")
        record = Record(rows_among(fields), values)
        return record, [] if "fault" in fields else [fact_of(entry) for entry in inbox]

    def events(self, uid: str, after: int, most: int = _EVENTS_IN_A_READ) -> tuple[list[GraphStreamEvent], bool]:
        """The next events, and whether they are the last until someone answers or retries."""
        key = self._database.key
        reads = [  # the status first, so that no event is missed
            ("HMGET", key("run", uid), "format", "status"),
            ("LRANGE", key("run", uid, "events"), after, after + most - 1),
        ]
        (found, status), texts = commands(self._database, reads)
        if status is None:
            raise _gone()
        check_format(found, "the run's record")
        values = Record(source=StoredRows(self._database, uid, None))
        events = [with_values(EVENT.load(text), values) for text in texts]
        return events, status != "running" and len(events) < most

    def _load(self, uid: str, *, at_rest_only: bool, one_revision: bool) -> StoredRun:
        found, revision, status, fault, fields = self._database.script("load", uid, FEW_ROWS, at_rest_only)
        if revision is None:
            raise _gone()
        check_format(found, "the run's record")
        source = StoredRows(self._database, uid, revision if one_revision else None)
        return StoredRun(record_of(source, fields), revision, status, fault)

    def _summaries(self, uids: list[str]) -> list[RunSummary]:
        key, reads = self._database.key, list[tuple[str, ...]]()
        for uid in uids:
            reads.append(("HMGET", key("run", uid), "id", "graph", "status", "created", "changed"))
            reads.append(("LLEN", key("run", uid, "events")))
        replies, summaries = commands(self._database, reads, despite_damage=True), []
        for fields, seq in zip(replies[::2], replies[1::2], strict=True):
            if fields and None not in fields:
                run_id, graph, status, *times = fields
                created, changed = (moment(float(each)) for each in times)
                summaries.append(RunSummary(run_id, graph, status, created, changed, seq or 0))
        return summaries


def _json(private: Mapping[str, Any]) -> dict[str, str]:
    return {key: encode(value, key) for key, value in private.items()}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _gone() -> UnknownRun:
    return UnknownRun("the run is no longer in Redis: it expired or was deleted")
