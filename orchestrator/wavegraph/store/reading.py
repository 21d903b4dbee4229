"""Many reads in one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from wavegraph.store.database import Database


def commands(
    database: Database, each: Iterable[Sequence[object]], *, at_once: bool = False, despite_damage: bool = False
) -> list[Any]:
    """The replies, in order. `at_once` lets no write come between them.

    With `despite_damage` a key of the wrong type gives `None`, so that one run cannot spoil a list of many.
    """
    batch = list(each)

    def send() -> list[Any]:
        with database.redis.pipeline(transaction=at_once) as pipeline:
            for words in batch:
                pipeline.execute_command(*words)
            replies = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception) and not (despite_damage and str(reply).startswith("WRONGTYPE")):
                raise reply
        return [None if isinstance(reply, Exception) else reply for reply in replies]

    return database.call(send)
