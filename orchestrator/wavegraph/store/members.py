"""Which coordinators and workers are alive."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from uuid import uuid4

from wavegraph.model.codec import Codec
from wavegraph.store.database import Database, pairs, unwrap


def _new_id() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:6]}"


@dataclass(frozen=True)
class Member:
    role: Literal["coordinator", "worker"]
    id: str = field(default_factory=_new_id)
    graphs: dict[str, str] = field(default_factory=dict)
    """Name to version."""
    queues: list[str] = field(default_factory=list)
    """Broker queues."""
    pool: str = ""
    slots: int = 0


class Beat(NamedTuple):
    is_new: bool
    holdings: dict[str, int]
    """Token to the id of the process that holds it."""


_MEMBER: Codec[Member] = Codec(Member, "a process's description", defaults=True)


class Members:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, member: Member, seconds: float) -> Beat:
        """Count as alive for that long."""
        is_new, holdings = self._database.script(
            "beat", member.id, _MEMBER.dump(member), seconds, member.graphs.values()
        )
        return Beat(bool(is_new), {token: int(holding.split()[-1]) for token, holding in pairs(holdings).items()})

    def leave(self, member: Member) -> None:
        self.beat(member, 0)

    def alive(self) -> list[Member]:
        database = self._database
        ids = database.command("ZRANGEBYSCORE", database.key("alive"), database.now(), "+inf")
        stored = database.command("HMGET", database.key("members"), *sorted(ids)) if ids else []
        return [unwrap(each, _MEMBER, "a process's description") for each in stored if each]
