"""Many reads in one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from wavegraph.store.database import Database


def commands(database: Database, each: Iterable[Sequence[object]], *, at_once: bool = False) -> list[Any]:
    """The replies, in order. `at_once` lets no write come between them."""
    batch = list(each)

    def send() -> list[Any]:
        with database.redis.pipeline(transaction=at_once) as pipeline:
            for words in batch:
                pipeline.execute_command(*words)
            return list(pipeline.execute())

    return database.call(send)
