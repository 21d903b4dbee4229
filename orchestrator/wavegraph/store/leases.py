"""What a worker does in Redis: claim a ticket, report under its token, and keep its leases alive."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, cast
from uuid import uuid4

from wavegraph.model.codec import check_format
from wavegraph.model.commands import ORDER, Order
from wavegraph.model.facts import FACT, Fact, Journalled, Outcome, Report, Succeeded
from wavegraph.model.values import Ref, dumps
from wavegraph.store.database import Database

Verdict: TypeAlias = Literal["alive", "dead", "handed_back"]


@dataclass
class Lease:
    """One worker's try at one ticket. Calls made for the same lease, with the same number, are one operation."""

    uid: str
    ticket: int
    token: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Claim:
    format: str
    version: str
    work: str
    text: str

    @property
    def order(self) -> Order:
        check_format(self.format, "the run's record")
        return ORDER.load(self.text)


class Leases:
    def __init__(self, database: Database, worker: str, seconds: float) -> None:
        self._database = database
        self._worker = worker
        self._seconds = seconds

    def claim(self, lease: Lease) -> Claim | None:
        """`None` if the ticket is finished, withdrawn or another's."""
        reply = self._database.script(
            "claim", lease.uid, lease.ticket, lease.token, self._worker, os.getpid(), self._seconds
        )
        return None if reply is None else Claim(*reply)

    def report(
        self,
        lease: Lease,
        number: int,
        report: Report,
        values: Mapping[Ref, str],
        private: Mapping[str, Any],
        *,
        awaited: bool = False,
    ) -> bool:
        """Store the lease's `number`th report, counting from 1. False if its token is no longer good."""
        # A success can wait for its chord, and a journal entry concerns nobody else.
        is_urgent = awaited if isinstance(report, Succeeded) else not isinstance(report, Journalled)
        reply = self._database.script(
            "report",
            *(lease.uid, lease.ticket, lease.token, self._worker, self._seconds),
            *(number, isinstance(report, Outcome), is_urgent, FACT.dump(cast(Fact, report))),
            values,
            {handle: dumps(value) for handle, value in private.items()},
        )
        return bool(reply)

    def renew(self, verdicts: Mapping[str, Verdict]) -> list[str]:
        """Returns the tokens whose work is no longer wanted."""
        return list(self._database.script("renew", self._worker, self._seconds, verdicts))

    def private(self, uid: str, names: Sequence[str]) -> dict[str, Any]:
        texts = self._database.command("HMGET", self._database.key("run", uid, "private"), *names) if names else []
        return {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text is not None}
