"""What a worker does in Redis: claim a ticket, report under its token, and keep its leases alive."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias, cast
from uuid import uuid4

from wavegraph.model.codec import check_format
from wavegraph.model.commands import ORDER, Order
from wavegraph.model.facts import FACT, Fact, Journalled, Outcome, Report, Succeeded
from wavegraph.model.limits import Places, Quota
from wavegraph.model.text import printable
from wavegraph.model.values import Ref, dumps
from wavegraph.store.database import Database

logger = logging.getLogger("wavegraph")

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
        """`None` if the ticket is finished, withdrawn, another's, or parked until its limit has room."""
        reply = self._database.script(
            "claim", lease.uid, lease.ticket, lease.token, self._worker, os.getpid(), self._seconds
        )
        if reply and len(reply) == 1:
            logger.error("run %s has format %s, and is left to a newer worker", printable(lease.uid), reply[0])
            return None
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

    def places(self, lease: Lease, insist: Callable[[Callable[[], Any]], Any]) -> Places:
        """For the lease's node to count its own calls against limits. `insist` sees a call through an outage."""
        charge = partial(self._database.script, "charge", lease.uid, lease.ticket, lease.token, self._seconds)
        return _LeasedPlaces(lambda call, quota: insist(partial(charge, call, quota)))

    def private(self, uid: str, names: Sequence[str]) -> dict[str, Any]:
        texts = self._database.command("HMGET", self._database.key("run", uid, "private"), *names) if names else []
        return {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text is not None}


@dataclass
class _LeasedPlaces:
    charge: Callable[[str, str], int]

    def take(self, quota: Quota, call: str) -> bool:
        return bool(self.charge(call, dumps(asdict(quota))))

    def leave(self, quota: Quota, call: str) -> None:
        self.charge(call, "")
