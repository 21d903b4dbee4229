"""Which runs take the most memory. The cost is bounded, however many runs there are and however large."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from wavegraph.store.database import Database
from wavegraph.store.health import if_allowed

_RUNS_AT_AN_END = 200  # of an index
_RUNS_IN_A_READ = 50
_SAMPLES = 500  # Redis estimates a key with more members than this from so many of them.


@dataclass(frozen=True)
class RunSize:
    id: str
    graph: str
    status: str
    bytes: int


@dataclass(frozen=True)
class Sizes:
    largest: list[RunSize]
    measured: int
    total: int
    """How many runs Redis holds."""


def largest_runs(database: Database, most: int) -> Sizes | None:
    """Measure the oldest and newest unfinished runs, and those that ended last. `None` if Redis bars `MEMORY USAGE`."""
    keys = database.keys
    if if_allowed(database, lambda: [database.redis.memory_usage(keys.absent(0))]) is None:
        return None
    unfinished = [keys.index(status, "") for status in ("running", "paused")]
    oldest = [("ZRANGE", index, 0, _RUNS_AT_AN_END - 1) for index in unfinished]
    newest = [("ZRANGE", index, -_RUNS_AT_AN_END, -1) for index in (*unfinished, keys.ended())]
    total, *found = database.pipeline([("ZCARD", keys.index("", "")), *oldest, *newest])
    uids = list(dict.fromkeys(chain.from_iterable(found)))

    sizes: dict[str, int] = dict.fromkeys(uids, 0)
    for first in range(0, len(uids), _RUNS_IN_A_READ):
        owners = {key: uid for uid in uids[first : first + _RUNS_IN_A_READ] for key in keys.of_run(uid)}
        replies = database.pipeline(("MEMORY", "USAGE", key, "SAMPLES", _SAMPLES) for key in owners)
        for uid, size in zip(owners.values(), replies, strict=True):
            sizes[uid] += size or 0

    top = sorted(uids, key=sizes.__getitem__, reverse=True)[:most]
    rows = database.pipeline((("HMGET", keys.run(uid), "id", "graph", "status") for uid in top), despite_damage=True)
    largest = [
        RunSize(row[0], row[1], row[2], sizes[uid]) for uid, row in zip(top, rows, strict=True) if row and all(row)
    ]
    return Sizes(largest, len(uids), total)
