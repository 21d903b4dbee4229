"""Writes that count only once the replicas have them, as `WAVEGRAPH_WAIT_FOR_REPLICAS` asks."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from redis import Redis, ResponseError

from wavegraph.store.connections import FailoverError, borrowed, reply_to

if TYPE_CHECKING:
    from wavegraph.store.endpoint import Endpoint

# The outbox's scripts are not listed, because all of a delivery runs inside `Database.replicated`.
REPLICATED_SCRIPTS = frozenset(
    {"submit", "request", "send_signal", "migrate", "delete", "report", "commit"}
    | {"save_schedule"}
    | {"keep_digests"}  # A signal or a limit would otherwise get a second name.
    | {"register_blob", "take_blobs"}  # No blob is deleted for a release that a failover could undo.
    | {"bulk_start", "bulk_stop"}
    | {"claim"}  # No node starts on a commit that a failover could undo.
    | {"publish", "preload", "stage"}  # The submit or commit that relies on these may go to the next primary.
    | {"acquire", "release"}  # A call's permit would otherwise be given out twice, or never be freed.
    | {"open_series", "delete_series", "carry"}  # A client's delete of a run relies on the last.
    | {"pause", "resume"}
    | {"cache_clear"}
    | {"archive_claim", "archive_settle", "archive_forget", "archive_stage", "archive_restore", "archive_revive"}
)

_WAIT_MILLISECONDS = 1_000
_POLL_SECONDS = 0.002
_INFO = ("INFO", "replication")

# WAIT covers only its own connection's writes, and a replay writes nothing. So this write always comes before it.
_WRITE = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"


def replicas_needed(endpoint: Endpoint) -> int:
    """How many replicas must have a write: the setting, or all that Sentinel could promote if those are more."""
    return endpoint.wait_for_replicas and max(endpoint.wait_for_replicas, endpoint.primary.replicas)


def execute_replicated(client: Redis, endpoint: Endpoint, *command: object) -> Any:
    """Run a command, and return its reply once the replicas have all that the primary had by then."""
    if not endpoint.wait_for_replicas:
        return client.execute_command(*command)  # type: ignore[no-untyped-call]
    [reply] = pipeline_replicated(client, endpoint, [command])
    if isinstance(reply, ResponseError):
        raise reply
    return reply


def pipeline_replicated(client: Redis, endpoint: Endpoint, commands: Sequence[Sequence[object]]) -> list[Any]:
    """The same for many commands, in one round trip. The error of a command stands in place of its reply."""
    write = ("EVAL", _WRITE, 1, endpoint.keys.absent(0))
    with borrowed(client) as connection:
        needed, promotable, unfit = replicas_needed(endpoint), endpoint.primary.replicas, endpoint.primary.unfit
        if connection.is_outdated():  # `needed` may be the new primary's number, which is too few for the old one
            raise FailoverError("has a new primary")
        ours = [write, *[_INFO] * bool(unfit), ("WAIT", needed, _WAIT_MILLISECONDS)]
        connection.send_commands([*commands, *ours])
        replies = [reply_to(command, client, connection) for command in commands]
        _, *info, reached = [_read(client, connection, command) for command in ours]
        if info and reached >= needed:
            reached, needed = (
                _await_fit(client, connection, info[0]["master_repl_offset"], promotable, unfit),
                promotable,
            )
    if reached < needed:
        raise FailoverError(f"has only {reached} of {needed} replicas in step (WAVEGRAPH_WAIT_FOR_REPLICAS)")
    return replies


def _await_fit(client: Any, connection: Any, offset: int, needed: int, unfit: Collection[tuple[str, int]]) -> int:
    """How many replicas that could be promoted have reached the offset, once `needed` have or the wait is over.

    WAIT counts every replica. So one that Sentinel does not yet take for a replica, such as a former primary, could
    answer in place of one that is being promoted without the write.
    """
    deadline = time.monotonic() + _WAIT_MILLISECONDS / 1000
    while True:
        connection.send_command(*_INFO)
        info = _read(client, connection, _INFO)
        replicas = [each for name, each in info.items() if re.fullmatch(r"slave\d+", name)]
        reached = sum(each["offset"] >= offset and (each["ip"], each["port"]) not in unfit for each in replicas)
        if reached >= needed or time.monotonic() >= deadline:
            return reached
        time.sleep(_POLL_SECONDS)


def _read(client: Any, connection: Any, command: Sequence[object]) -> Any:
    return client.parse_response(connection, command[0])
