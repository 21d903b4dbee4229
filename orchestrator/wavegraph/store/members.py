"""Which coordinators and workers are alive."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple
from uuid import uuid4

from wavegraph.model import formats
from wavegraph.model.codec import Codec
from wavegraph.store.database import Database, pairs
from wavegraph.values import encryption


def _new_id() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:6]}"


@dataclass(frozen=True)
class Member:
    """What a process says of itself."""

    role: Literal["coordinator", "worker"]
    id: str = field(default_factory=_new_id)
    graphs: dict[str, str] = field(default_factory=dict)
    """The version of each graph that it serves, by name."""
    queues: list[str] = field(default_factory=list)
    """The broker's queues that it consumes."""
    pool: str = ""
    slots: int = 0
    features: list[str] = field(default_factory=list)
    """Those that its release supports. `Members.beat` fills this in."""
    equivalents: dict[str, list[str]] = field(default_factory=dict)
    """By graph, the versions that it serves as well, under which another release published the same topology."""
    declarations: dict[str, str] = field(default_factory=dict)
    """By graph, the id of the declaration of its schedules. Redis lists the worker as serving that, as a version."""

    keys: list[str] = field(default_factory=list)
    """The ids of its encryption keys. It writes with the first, which is empty for none. `beat` fills this in."""
    blobs: str | None = None
    """Where it keeps blobs."""
    settings: dict[str, str] | None = None
    """As `settings.published` gives them. A process of the first release has `None`."""

    def versions(self, graph: str) -> list[str]:
        """All the versions of that graph that it serves."""
        return [self.graphs[graph], *self.equivalents.get(graph, ())] if graph in self.graphs else []


class Beat(NamedTuple):
    is_new: bool
    """Redis did not know the process: it has just started, was taken for dead, or Redis has lost its data."""
    leases: dict[str, int]
    """For each token that the worker holds, the id of the process that runs the task."""


_MEMBER: Codec[Member] = Codec(Member, "a process's description", defaults=True)


class Members:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, member: Member, seconds: float) -> Beat:
        """Record that the process is alive, for that many seconds from now."""
        keys = [*dict.fromkeys([encryption.current_key_id(), *encryption.key_ids()])]
        description = _MEMBER.dump(replace(member, features=sorted(formats.FEATURES), keys=keys))
        is_new, leases = self._database.script(
            "heartbeat",
            id=member.id,
            description=f"{formats.BASE_FORMAT} {description}",
            alive_for=seconds,
            key_id=encryption.current_key_id(),
            versions=[*member.graphs.values(), *member.declarations.values()],
            equivalents=[version for versions in member.equivalents.values() for version in versions],
        )
        return Beat(bool(is_new), {token: int(lease.split()[-1]) for token, lease in pairs(leases).items()})

    def leave(self, member: Member) -> None:
        self.beat(member, 0)

    def alive(self) -> list[Member]:
        database = self._database
        ids = database.command("ZRANGEBYSCORE", database.keys.alive(), database.now(), "+inf")
        stored = database.command("HMGET", database.keys.members(), *sorted(ids)) if ids else []
        return [_MEMBER.load_stamped(each) for each in stored if each]
