"""What a coordinator does in Redis: read runs' inboxes, commit their steps, and sweep for what is overdue."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model import routing
from wavegraph.model.commands import Command, ListQuestion, Start, Stop, Wake
from wavegraph.model.events import EVENT, GraphStreamEvent
from wavegraph.model.facts import Fact, Lost
from wavegraph.model.formats import FORMAT, PARTS, format_for
from wavegraph.model.outbox import ToOutbox
from wavegraph.model.routing import Send
from wavegraph.model.rows import RunRow
from wavegraph.model.text import storable
from wavegraph.store.calls import Call
from wavegraph.store.causes import cause_field
from wavegraph.store.ciphers import RunCipher, superseded_rows
from wavegraph.store.database import Database, member
from wavegraph.store.metrics import increments
from wavegraph.store.outbox import entries_for
from wavegraph.store.parts import MOST_RESTARTS, Commit, split
from wavegraph.store.records import FEW_ROWS, StoredRows, check_run_format, fact_of, format_fields, record_of
from wavegraph.store.shared_digests import SharedDigests, per_digests, stored_quota
from wavegraph.store.signals import addresses_in, receive_changes
from wavegraph.values.causes import cause_of
from wavegraph.values.record import Record

C = TypeVar("C")

BUSY_PAUSE = 0.025
"""The seconds between two sweeps while any run has work in progress."""

MOST_FACTS = 2_000
"""The most facts that one script has time to read."""

_MOST_IN_A_SWEEP = 100
_ERRORS_IN_A_ROW = 3
_LONGEST_REASON = 2_000


@dataclass
class Reading:
    """A record at one revision, and the facts that it has yet to see."""

    source: StoredRows
    record: Record
    facts: list[Fact]
    now: float
    format: int
    begun_ago: float
    """The seconds since a coordinator first read this revision in order to step it."""
    part: Commit | None = None
    """The next part of an unfinished commit. It must be committed before the record is read."""
    encryption: list[str] = field(default_factory=list)
    """The features of encryption that the run has after this step."""


@dataclass(slots=True)
class Turn:
    """A run's place in a batch."""

    uid: str
    due: str | None = None
    """Its score among the due runs, if `take_due` took it. Otherwise it came by a message."""
    earlier: Reading | None = None
    """Its record is used again if it is still current."""
    reply: Any = None
    """What `Steps.read` got for it, or the error."""

    @property
    def is_unread(self) -> bool:
        """The runs before it had as much as one script may read."""
        return bool(self.reply == "later")

    @property
    def note(self) -> str | None:
        """The run's `stepping` field, if it was this read that set it."""
        return f"{self.reply[2]} {self.reply[3]}" if isinstance(self.reply, list) else None


class Overdue(NamedTuple):
    """What a sweep has found."""

    runs: int
    """How many runs are overdue. `take_due` hands them out."""
    outbox: int
    """How many of the outbox's messages are due."""
    lost: list[Send]
    permitted: list[Send]
    """Tasks that waited for a shared limit, and now have a permit reserved, or that waited for a graph's resume."""
    pause: float
    """The most seconds until the next sweep."""
    schedules: int
    """How many schedules are due."""


class Steps:
    def __init__(self, database: Database) -> None:
        self.head_start = 0.0
        """For how many seconds `sweep` and `take_due` count a run as overdue before it is."""
        self._database = database
        self._unconfirmed: list[Send] = []
        self._digests = SharedDigests(database)

    def read(self, turns: Sequence[Turn], most_facts: int = MOST_FACTS) -> None:
        """Read the runs in one round trip. `reading` then decodes each, so that a bad one spoils no other."""
        limits = {"most_facts": most_facts, "most_rows": FEW_ROWS}
        calls = []
        for turn in turns:
            known = turn.earlier and turn.earlier.source.revision
            calls.append(Call("read", {"sent": self._take_sent(), "uid": turn.uid, "known_revision": known, **limits}))
        for turn, reply in zip(turns, self._database.batch(calls), strict=True):
            turn.reply = reply

    def reading(self, turn: Turn) -> Reading | None:
        """`None` if the run has no new fact."""
        uid, earlier, reply = turn.uid, turn.earlier, turn.reply
        if isinstance(reply, Exception):
            raise reply
        if reply is None:
            return None
        found, features, revision, now, inbox, has_part, fields, begun_ago = reply
        check_run_format(found, features)
        cipher = RunCipher.with_features(uid, features)
        facts, source = [fact_of(entry, cipher) for entry in inbox], StoredRows(self._database, uid, revision)
        reading = partial(Reading, facts=facts, now=float(now), format=int(found), begun_ago=float(begun_ago))
        reading = partial(reading, encryption=cipher.features(features, inbox))
        losses = [index for index, fact in enumerate(facts) if isinstance(fact, Lost)]
        if len(losses) > MOST_RESTARTS:
            del facts[losses[MOST_RESTARTS] :]
        if has_part:
            part = self._database.command("HGET", self._database.keys.parts(uid), revision)
            return part and reading(source, Record(), part=json.loads(part))
        if earlier and revision == earlier.source.revision:
            return reading(earlier.source, earlier.record)
        return reading(source, record_of(source, fields))

    def prepare(
        self, reading: Reading, commands: Sequence[Command], events: Sequence[GraphStreamEvent], *, may_split: bool
    ) -> Commit | None:
        """What `commit` takes to store a step, or `None` if another coordinator has committed already.

        With `may_split`, that is only the first part of a large step. This stores the others, for the next reads.
        """
        run, source = reading.record.run, reading.source
        changes, revision = reading.record.flush(), uuid4().hex
        revoked = {stop.task_id: stop.awaited for stop in _only(Stop, commands)}
        latest = {start.task.id: start for start in _only(Start, commands)}
        starts = [start for task_id, start in latest.items() if task_id not in revoked]
        questions = {each.question: each.open for each in _only(ListQuestion, commands)}
        cipher, features, digests = source.cipher, [*run.features, *reading.encryption], self._shared(starts, commands)
        rows = cipher.encrypt_rows({name: text for name, text in changes.rows.items() if text is not None})
        if run.status == "failed":
            rows["cause"] = cause_field(revision, run.graph, cause_of(reading.record), cipher.key_id)
        commit: Commit = {
            "uid": source.uid,
            "read_revision": source.revision,
            "revision": revision,
            "facts_used": len(reading.facts),
            "last_fact": {"index": len(reading.facts) - 1, "at": reading.facts[-1].at},
            "staged": [],
            "status": run.status,
            "version": run.version,
            "fields": {**rows, **format_fields(features)} if features else rows,
            "deleted_rows": superseded_rows(changes.rows, rows),
            "values": cipher.encrypt_values(changes.values),
            "events": [cipher.encrypt(EVENT.dump(event), "event") for event in events],
            "starts": list(_new_tasks(run, [start for start in starts if not start.again], cipher, digests)),
            "restarts": [_task_entry(start, cipher) for start in starts if start.again],
            "revoked": [task_id for task_id, is_awaited in revoked.items() if not is_awaited],
            "awaited_stops": [task_id for task_id, is_awaited in revoked.items() if is_awaited],
            "timers": {wake.timer: "" if wake.at is None else wake.at for wake in _only(Wake, commands)},
            "opened_questions": [question for question, is_open in questions.items() if is_open],
            "closed_questions": [question for question, is_open in questions.items() if not is_open],
            "receives": receive_changes(commands, digests),
            "outbox": entries_for(_only(ToOutbox, commands), cipher.key_id),
            "metrics": increments(events, run.untimed),
        }
        unmarked = {"format": max(reading.format, format_for(features)), "features": " ".join(features)}
        marker = {"format": FORMAT, "features": " ".join([*features, PARTS])}
        first, *later = split(commit, changes.new_rows, marker, unmarked) if may_split else [commit]
        for part in later:
            stage = {"read_revision": source.revision, "follows": part["read_revision"], "part": json.dumps(part)}
            if self._database.script("stage", uid=source.uid, **stage) is None:
                return None
        source.revision = revision
        return first

    def commit(self, commits: Sequence[Commit], unstepped: Sequence[Turn] = ()) -> list[list[Send] | Exception | None]:
        """Store steps in one round trip, and put back the runs that got no step.

        Returns each step's messages, or its error, or `None` if another coordinator committed first.
        """
        calls = [Call("commit", commit) for commit in commits]
        # A message is put back at the front of its queue, so the last goes first.
        calls += (Call("put_back", {"uid": turn.uid, "note": turn.note, "due": turn.due}) for turn in unstepped[::-1])
        replies = self._despite_each_other(calls)[: len(commits)]
        return [[Send(*send) for send in reply] if isinstance(reply, list) else reply for reply in replies]

    def note_sent(self, sends: Sequence[Send]) -> None:
        """Have the next `read`, `sweep` or `confirm` record that these messages are in their queues."""
        self._unconfirmed += sends

    def confirm(self, *, first_stamp: str, has_more: bool) -> None:
        """Record the messages sent so far, and whether more follow in the batch that starts at `first_stamp`."""
        self._confirming("confirm", first_stamp=first_stamp, has_more=has_more)

    def confirm_rest(self) -> None:
        """Record the messages sent so far, if there are any."""
        if self._unconfirmed:
            self.confirm(first_stamp=self._unconfirmed[0].stamp, has_more=False)

    def sweep(self, lease: float, lost_after: float | None = None) -> Overdue:
        """`lost_after` is for how many seconds a message may be neither in its queue nor claimed.

        A lost message is found within twice that time. So by default it is half a lease, but from 1 to 5 seconds.
        """
        lost_after = lost_after or min(max(lease / 2, 1), 5)
        runs, outbox, lost, permitted, pause, schedules = self._confirming(
            "sweep",
            lease_seconds=lease,
            lost_after=lost_after,
            busy_pause=BUSY_PAUSE,
            head_start=self.head_start,
            most=_MOST_IN_A_SWEEP,
        )
        lost, permitted = ([Send(*send) for send in sends] for sends in (lost, permitted))
        return Overdue(runs, outbox, lost, permitted, float(pause), schedules)

    def take_due(self, by_priority: Iterable[bool]) -> list[Turn]:
        """Take one overdue run for each flag: the most urgent, or else the one that has been due for longest."""
        turns = ["urgent" if flag else "oldest" for flag in by_priority]
        return [Turn(*each) for each in self._database.script("take_due", turns=turns, head_start=self.head_start)]

    def record_error(self, uid: str, reason: str) -> bool:
        """Count an error in advancing the run. Returns whether it has repeated so often that the run is quarantined."""
        reason = RunCipher.of(self._database, uid).encrypt(storable(reason, _LONGEST_REASON), "fault")
        return bool(
            self._database.script(
                "record_error", uid=uid, operation=uuid4().hex, reason=reason, most_errors=_ERRORS_IN_A_ROW
            )
        )

    def _shared(self, starts: Iterable[Start], commands: Iterable[Command]) -> dict[str, str]:
        """The stored form of each digest that the step shares with other runs."""
        if digests := per_digests(start.task.quota for start in starts) | addresses_in(commands):
            self._digests.require_key()
        return self._digests.stored(digests)

    def _confirming(self, script: str, **parameters: Any) -> Any:
        """Run a script that also confirms the messages sent since the last such script, which saves a round trip."""
        return self._database.script(script, sent=self._take_sent(), **parameters)

    def _take_sent(self) -> list[tuple[str, str]]:
        sends, self._unconfirmed = self._unconfirmed, []
        return [(routing.priority_queue(send.queue, send.priority), member(send.uid, send.task_id)) for send in sends]

    def _despite_each_other(self, calls: Sequence[Call]) -> list[Any]:
        """Like `Database.batch`, even if one call is such that the batch cannot be put together."""
        try:
            return self._database.batch(calls)
        except RedisUnavailable:
            raise
        except Exception as error:
            return [error] if len(calls) == 1 else [self._despite_each_other([call])[0] for call in calls]


def _only(kind: type[C], commands: Iterable[Command]) -> list[C]:
    return [command for command in commands if isinstance(command, kind)]


def _task_entry(start: Start, cipher: RunCipher) -> dict[str, object]:
    return {"id": str(start.task.id), "payload": cipher.encrypt_task(start.task)}


def _new_tasks(
    run: RunRow, starts: list[Start], cipher: RunCipher, digests: Mapping[str, str]
) -> Iterator[dict[str, object]]:
    """The tasks as `commit.lua` takes them. All that one step starts in one scope form one chord.

    A poll or a revoke of a user's Celery task is in none, or the run's set of chords would grow with each.
    """
    chords: dict[int | None, list[Start]] = {}
    for start in starts:
        chords.setdefault(None if start.task.celery_call else start.task.snapshot.scope, []).append(start)
    for scope, members in chords.items():
        for position, start in enumerate(members):
            task = start.task
            state: dict[str, object] = {
                "work": task.work,
                "version": run.version,
                "queue": routing.queue_name(run.graph, run.version, start.queue),
                "chord": "" if scope is None else f"{run.uid}.{members[0].task.id}",
                "position": position,
                "size": len(members),
                "traceparent": task.traceparent or "",
            }
            if task.quota:
                state["quota"] = asdict(stored_quota(task.quota, digests, cipher.key_id))
            if task.cache:
                state["cache"] = asdict(task.cache)
            yield _task_entry(start, cipher) | {
                "state": state,
                "priority": routing.task_priority(run.priority, bulk=start.bulk),
            }
