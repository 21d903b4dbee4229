"""Signals: what a node receives, what is stored of one, and the limits on them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from wavegraph.model.codec import Codec, digest
from wavegraph.model.requests import Requester
from wavegraph.model.state import Ref

MOST_UNRECEIVED = 1_000
"""Of one run, and of one name and key."""

MOST_BYTES = 256 * 1024
"""Of one signal's value, as JSON."""

KEEP_SECONDS = 86_400
LONGEST_KEEP = 366 * 86_400


@dataclass(frozen=True)
class Signal:
    """What `ctx.receive` returns. It is true whatever its value, so `if signal:` tells it from a timeout."""

    name: str
    value: Any = None
    id: str | None = None
    """The id that its sender gave it."""


@dataclass(frozen=True, slots=True)
class SentSignal:
    name: str
    value: Ref
    id: str | None = None
    by: str | None = None
    match: str | None = None
    """Only a receive with this key takes it. Without a key, any receive of its name in its run does."""
    requester: Requester | None = None

    @property
    def address(self) -> str:
        return address_of(self.name, self.match)

    @property
    def identity(self) -> str | None:
        """Equal for a signal and its repeats, if it has an id."""
        return self.id and digest(self.address, self.id)


SENT_SIGNAL: Codec[SentSignal] = Codec(SentSignal, "a signal")


def address_of(name: str, match: str | None) -> str:
    """Stands for a name and a key in rows and in Redis's keys."""
    return digest(json.dumps([name, match]))
