"""The outbox: what a step asks to be done outside its own run.

A rule of the engine adds a message with `ToOutbox`. The commit stores it with the step, and a handler gets it at least
once, so a handler must do no harm with a repeat. In one process, the driver calls the handler after its save.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from wavegraph.model.codec import Codec, digest
from wavegraph.model.spans import Span

T = TypeVar("T")

Handler: TypeAlias = Callable[[list[T]], bool]
"""Of a capped topic. Returns whether it has dealt with the messages. If not, it gets them again."""


@dataclass(frozen=True)
class Topic(Generic[T]):
    """One kind of message. Messages are small: they name what they are about, and hold no value of the state."""

    name: str
    codec: Codec[list[T]]
    most_entries: int | None = None
    """A capped topic has a stream of its own, which drops its oldest entries. With `None`, no message is ever lost."""


@dataclass(frozen=True, slots=True)
class ToOutbox:
    topic: Topic[Any]
    message: object


SIGNALS: Topic[str] = Topic("signals", Codec(list[str], "an address of signals"))
"""An address at which signals can be offered to the receives of other runs. `store/lua/lib/signals.lua` posts it."""


@dataclass(frozen=True, slots=True)
class Link:
    """Names a run's wait on a child. `lua/lib/runs.lua` writes it too."""

    parent: str
    """A uid."""
    wait: str

    @property
    def child(self) -> str:
        """The child's uid. It is the same however often the child is asked for."""
        return digest(self.parent, self.wait, "child")


CHILDREN: Topic[Link] = Topic("children", Codec(list[Link], "a message about a child run"))
"""A wait on a child run, or that child, has changed."""

TURNS: Topic[str] = Topic("series", Codec(list[str], "the name of a series"))
"""A series may be able to move on. `store/lua/lib/runs.lua` posts it."""

CACHE_EXPIRY: Topic[None] = Topic("cache", Codec(list[None], "a message about the cache"))
"""An entry of the cache has expired. `store/lua/lib/cache.lua` posts it."""

SPANS: Topic[Span] = Topic("spans", Codec(list[Span], "an entry of the span outbox"), most_entries=50_000)
"""Finished spans. They are capped, so that an outage of the collector cannot fill Redis."""
