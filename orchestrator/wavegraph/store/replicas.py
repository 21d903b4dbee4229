"""Writes that count only once the replicas have them, as `WAVEGRAPH_WAIT_FOR_REPLICAS` asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from redis import Redis, ResponseError

from wavegraph.store.connections import FailoverError

if TYPE_CHECKING:
    from wavegraph.store.endpoint import Endpoint

# The outbox's scripts are not listed, because all of a delivery runs inside `Database.replicated`.
REPLICATED_SCRIPTS = frozenset(
    {"submit", "request", "send_signal", "migrate", "delete", "report", "commit"}
    | {"save_schedule"}
    | {"bulk_start", "bulk_stop"}
    | {"claim"}  # No node starts on a commit that a failover could undo.
    | {"publish", "preload", "stage"}  # The submit or commit that relies on these may go to the next primary.
    | {"acquire", "release"}  # A call's permit would otherwise be given out twice, or never be freed.
    | {"open_series", "delete_series", "carry"}  # A client's delete of a run relies on the last.
    | {"audit", "pause", "resume"}
)

_WAIT_MILLISECONDS = 1_000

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
    write, pool = ("EVAL", _WRITE, 1, endpoint.keys.absent(0)), client.connection_pool
    connection: Any = pool.get_connection()
    try:
        needed = replicas_needed(endpoint)
        if connection.is_outdated():  # `needed` may be the new primary's number, which is too few for the old one
            raise FailoverError("has a new primary")
        wait = ("WAIT", needed, _WAIT_MILLISECONDS)
        connection.send_packed_command(connection.pack_commands([*commands, write, wait]))
        replies = [_reply_to(command, client, connection) for command in commands]
        _, reached = connection.read_response(), connection.read_response()
    except BaseException:
        connection.disconnect()  # Some replies may be unread.
        raise
    finally:
        pool.release(connection)
    if reached < needed:
        raise FailoverError(f"has only {reached} of {needed} replicas in step (WAVEGRAPH_WAIT_FOR_REPLICAS)")
    return replies


def _reply_to(command: Sequence[object], client: Any, connection: Any) -> Any:
    try:
        return client.parse_response(connection, command[0])
    except ResponseError as error:
        return error
