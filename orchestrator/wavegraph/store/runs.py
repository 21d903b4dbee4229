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
from wavegraph.model.facts import FACT, Answered, Cancelled, Retried, Submitted
from wavegraph.model.record import Record
from wavegraph.model.rows import Status
from wavegraph.model.text import did_you_mean
from wavegraph.model.values import Ref, encode
from wavegraph.store.database import Database
from wavegraph.store.records import FEW_ROWS, Outdated, StoredRows, record_of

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


@dataclass(frozen=True)
class StoredRun:
    record: Record
    revision: str
    status: Status
    """What clients see: `running` as soon as a request is accepted, before the record has heard of it."""
    fault: str | None
    """Why coordinators gave up on it, if they did."""


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, record: Record, fact: Submitted, private: Mapping[str, Any]) -> str:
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

    def unanswered(self, uid: str, questions: list[str]) -> list[str]:
        """Those that would still accept an answer, which a record learns only at its next step."""
        members = [f"{uid} {question}" for question in questions]
        places = self._database.command("ZMSCORE", self._database.key("questions"), *members) if members else []
        return [question for question, place in zip(questions, places, strict=True) if place is not None]

    def uid(self, run_id: str) -> str:
        if uid := self._database.command("HGET", self._database.key("ids"), run_id):
            return str(uid)
        recent, _ = self.page(None, None, _IDS_TO_SUGGEST_FROM, None)
        raise UnknownRun(f"there is no run {run_id!r}.{did_you_mean(run_id, (run.id for run in recent))}")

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
            found, revision, status, fault, fields = self._database.script("load", uid, FEW_ROWS, at_rest_only)
            if revision is None:
                raise _gone()
            check_format(found, "the run's record")
            record = record_of(StoredRows(self._database, uid, revision), fields)
            try:
                return reader(StoredRun(record, revision, status, fault))
            except Outdated:
                continue

    def events(self, uid: str, after: int) -> tuple[list[GraphStreamEvent], bool]:
        """The next events, and whether they are the last until someone answers or retries."""

        def fetch() -> Any:
            with self._database.redis.pipeline(transaction=False) as both:  # the status first, so that none is missed
                both.hmget(self._database.key("run", uid), "format", "status")
                both.lrange(self._database.key("run", uid, "events"), after, after + _EVENTS_IN_A_READ - 1)
                return both.execute()

        (found, status), texts = self._database.call(fetch)
        if status is None:
            raise _gone()
        check_format(found, "the run's record")
        values = Record(source=StoredRows(self._database, uid, None))
        events = [with_values(EVENT.load(text), values) for text in texts]
        return events, status != "running" and len(events) < _EVENTS_IN_A_READ

    def _summaries(self, uids: list[str]) -> list[RunSummary]:
        def fetch() -> Any:
            with self._database.redis.pipeline(transaction=False) as each:
                for uid in uids:
                    each.hmget(self._database.key("run", uid), "id", "graph", "status", "created", "changed")
                return each.execute()

        return [
            RunSummary(run_id, graph, status, _time(created), _time(changed))
            for run_id, graph, status, created, changed in self._database.call(fetch)
            if status
        ]


def _json(private: Mapping[str, Any]) -> dict[str, str]:
    return {key: encode(value, key) for key, value in private.items()}


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(float(seconds), UTC)


def _gone() -> UnknownRun:
    return UnknownRun("the run is no longer in Redis: it expired or was deleted")
