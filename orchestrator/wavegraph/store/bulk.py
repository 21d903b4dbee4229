"""Bulk actions in Redis: one hash each, with the request and how far it has got.

Runs are taken in the order of their positions, which `coordinator/jobs/bulk.py` derives from their numbers. All up to
`after` have been dealt with. `claimed` names the next one from just before it is touched until its outcome is counted,
so that whoever takes over after a crash counts it rightly.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from wavegraph.exceptions import RunConflict, UnknownBulkAction
from wavegraph.model.bulk import BULK_REQUEST, BulkKind, BulkRequest, BulkTurn
from wavegraph.model.requests import Requester
from wavegraph.store.audit import entry_for
from wavegraph.store.database import Database
from wavegraph.store.runs import RunSummary, moment
from wavegraph.values.encryption import decrypt, decrypt_stamped, encrypt, encrypt_stamped

MOST_KEPT = 100


@dataclass(frozen=True, kw_only=True)
class BulkAction(Requester):
    """A `retry_all`, `cancel_all` or `delete_all`, as it was when it was read."""

    id: str
    """It is empty in a dry run."""
    action: BulkKind
    status: Literal["dry_run", "running", "done", "stopped"]
    filters: dict[str, Any]
    options: dict[str, bool]
    rate: float | None
    """The most runs a second."""
    total: int
    """How many runs matched at the request. One that no longer matches at its turn is left alone, and not counted."""
    acted: int = 0
    refused: int = 0
    problems: list[str] = field(default_factory=list)
    """The first few reasons for a refusal, and warnings."""
    sample: list[RunSummary] = field(default_factory=list)
    """In a dry run, the newest few runs that match."""
    created: datetime
    ended: datetime | None = None

    @classmethod
    def of(cls, request: BulkRequest, **progress: Any) -> BulkAction:
        return cls(action=request.action, **_details(request), **vars(request.requester), **progress)


class ClaimedRun(NamedTuple):
    position: int
    uid: str

    def __str__(self) -> str:
        return f"{self.position} {self.uid}"


class BulkOutcome(NamedTuple):
    counter: Literal["acted", "refused"] | None = None
    """`None` for runs that do not match."""
    problems: Sequence[str] = ()


class BulkProgress(NamedTuple):
    request: BulkRequest
    operation_id: str
    """Of its requests to runs. It differs from that of an earlier action that had the same id."""
    after: int
    claimed: ClaimedRun | None


class BulkActions:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def last_number(self) -> int:
        """The number of the latest submit."""
        number, archive = self._database.command("GET", self._keys.run_counter()), self._database.archive
        return int(number or (archive.last_number() if archive else 0))

    def start(self, request: BulkRequest, action_id: str | None) -> BulkAction:
        """Returns the action with this id, which is an earlier one if the request is a repeat."""
        action_id = action_id or uuid4().hex[:12]
        entry = entry_for(request.requester, graph=_only(request.filter.graphs), id=action_id, **_details(request))
        stored = {"request": encrypt_stamped(BULK_REQUEST.dump(request), f"bulk {action_id}"), "audit_entry": entry}
        if not self._database.script("bulk_start", id=action_id, action=request.action, most_kept=MOST_KEPT, **stored):
            raise RunConflict(f"{MOST_KEPT} bulk actions are running, which is the limit. Stop one, or wait for it.")
        action = self.get(action_id)
        if _meaning(action) != _meaning(replace(action, action=request.action, **_details(request))):
            raise RunConflict(f"the id {action_id!r} belongs to another bulk action. Choose another id.")
        return action

    def stop(self, action_id: str, requester: Requester) -> None:
        graph = _only(self.get(action_id).filters.get("graphs"))
        self._database.script("bulk_stop", id=action_id, audit_entry=entry_for(requester, graph=graph, id=action_id))

    def get(self, action_id: str) -> BulkAction:
        if found := self._read([action_id]):
            return found[0]
        raise UnknownBulkAction(f"there is no bulk action {action_id!r}. Only the latest {MOST_KEPT} are kept.")

    def latest(self) -> list[BulkAction]:
        return self._read(self._database.command("LRANGE", self._keys.bulk_actions(), 0, -1)[::-1])

    def progress(self, turn: BulkTurn) -> BulkProgress | None:
        """`None` if the action has ended, or that turn is over."""
        fields = self._database.command("HGETALL", self._keys.bulk_action(turn.action_id))
        if (fields.get("status"), fields.get("turn")) != ("running", str(turn.number)):
            return None
        position, _, uid = fields.get("claimed", "").partition(" ")
        claimed = ClaimedRun(int(position), uid) if uid else None
        operation_id = f"bulk {fields['created']} {turn.action_id}"
        return BulkProgress(_request(turn.action_id, fields), operation_id, int(fields["after"]), claimed)

    def claim(self, action_id: str, after: int, run: ClaimedRun, rate: float | None) -> bool:
        """Returns whether the run may be touched now."""
        interval = 1 / rate if rate else 0
        return bool(self._database.script("bulk_claim", id=action_id, after=after, run=str(run), interval=interval))

    def count(self, action_id: str, after: int, run: ClaimedRun, outcome: BulkOutcome) -> bool:
        """Move past the claimed run. Returns False if another coordinator has gone further."""
        move = {"after": after, "to": run.position, "run": str(run)}
        outcome = outcome._replace(problems=[encrypt(each, f"bulk {action_id} problem") for each in outcome.problems])
        return bool(self._database.script("bulk_advance", id=action_id, **move, **outcome._asdict()))

    def skip(self, action_id: str, after: int, to: int | None) -> bool:
        """Move past runs that do not match. With `None` that is all the rest, and the action is done."""
        move = {"after": after, "to": to, "run": None}
        return bool(self._database.script("bulk_advance", id=action_id, **move, **BulkOutcome()._asdict()))

    def post_next(self, turn: BulkTurn, rest_seconds: float, *, awaits_rate: bool) -> None:
        self._database.script(
            "bulk_next_turn", id=turn.action_id, number=turn.number, rest_seconds=rest_seconds, awaits_rate=awaits_rate
        )

    def _read(self, ids: list[str]) -> list[BulkAction]:
        hashes = self._database.pipeline(("HGETALL", self._keys.bulk_action(each)) for each in ids)
        return [
            BulkAction.of(
                _request(action_id, fields),
                id=action_id,
                status=fields["status"],
                acted=int(fields["acted"]),
                refused=int(fields["refused"]),
                problems=_problems(action_id, fields),
                created=moment(float(fields["created"])),
                ended=moment(float(fields["ended"])) if "ended" in fields else None,
            )
            for action_id, fields in zip(ids, hashes, strict=True)
            if fields
        ]


def _request(action_id: str, fields: dict[str, str]) -> BulkRequest:
    return BULK_REQUEST.load_stamped(decrypt_stamped(fields["request"], f"bulk {action_id}", "a bulk action"))


def _problems(action_id: str, fields: dict[str, str]) -> list[str]:
    stored = json.loads(fields.get("problems", "[]"))
    return [decrypt(each, f"bulk {action_id} problem", "a bulk action") for each in stored]


def _details(request: BulkRequest) -> dict[str, Any]:
    """What was asked for, as plain JSON for people to read."""
    filters = {name: value for name, value in asdict(request.filter).items() if value}
    for name in ("last_number", "changed_by"):
        filters.pop(name, None)
    filters |= {name: list(filters[name]) for name in ("graphs", "statuses") if name in filters}
    filters |= {name: moment(filters[name]).isoformat() for name in ("since", "until") if name in filters}
    return {"filters": filters, "options": request.options, "rate": request.rate, "total": request.total}


def _meaning(action: BulkAction) -> object:
    """What a repeat must agree in. Its times may differ, since one that is given as "so long ago" moves on."""
    filters = {name: name in ("since", "until") or value for name, value in action.filters.items()}
    return action.action, filters, action.options, action.rate


def _only(graphs: Sequence[str] | None) -> str | None:
    return graphs[0] if graphs and not graphs[1:] else None
