"""Redis in cluster mode: all our keys share one hash slot, and every connection goes to that slot's primary.

So the store, kombu, Celery's backend and the checkpointer use ordinary clients, as they do behind Sentinel.
Subscriptions need nothing more, because a cluster delivers a published message on all its nodes.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis import exceptions
from redis.crc import key_slot

from wavegraph.store.connections import Primary
from wavegraph.store.keys import Keys

Address = tuple[str, int]


class Slot(Primary):
    """The hash slot of one prefix. Nothing connects until it is asked a question."""

    def __init__(self, prefix: str, options: dict[str, Any]) -> None:
        """`options` are those of a connection pool for the URL's server, which may be any node of the cluster."""
        self.tag = f"{{{prefix}}}"
        self.number = key_slot(prefix.encode())
        self._plain_keys = Keys(prefix)
        self._options = options
        self._seed: Address = options.get("host", "localhost"), options.get("port", 6379)
        self._nodes: set[Address] = set()
        self._primary: Address | None = None
        self._is_clustered: bool | None = None

    def is_clustered(self) -> bool:
        """Whether the server is in cluster mode. It is asked until it has answered once."""
        if self._is_clustered is None:
            with self._client(self._seed) as client:
                self._is_clustered = _refuses_two_slots(client, self._plain_keys)
        return self._is_clustered

    def primary(self) -> Address:
        """Ask the cluster which node serves the slot now.

        The nodes are asked in random order, so that one that is cut off from the rest cannot mislead us for long.
        """
        others = list(self._nodes)
        random.SystemRandom().shuffle(others)  # which leaves alone the generator that a node may have seeded
        for address in others:
            try:
                return self._ask(address)
            except exceptions.RedisError:
                continue
        return self._ask(self._seed)

    def following(self, base: type[redis.Connection]) -> type[redis.Connection]:
        """A connection class that, in cluster mode, connects to the primary and hangs up when that has changed."""
        slot = self

        class SlotConnection(base):  # type: ignore[valid-type, misc]
            def _connect(self) -> Any:
                if slot.is_clustered():
                    self.host, self.port = slot.primary()
                return super()._connect()

            def read_response(self, *args: Any, **kwargs: Any) -> Any:
                try:
                    return super().read_response(*args, **kwargs)
                except exceptions.ResponseError as error:
                    if reason := slot._why_unserved(error):
                        self.disconnect()
                        raise exceptions.ConnectionError(reason) from None  # after which every caller tries again
                    raise

        return SlotConnection

    def _why_unserved(self, error: exceptions.ResponseError) -> str | None:
        """Why the node does not serve the slot at present, if `error` says that it does not."""
        if not self._is_clustered:
            return None
        if isinstance(error, exceptions.AskError) and error.slot_id != self.number:
            return None
        if isinstance(error, exceptions.MovedError):
            advice = "" if self._nodes else ". To follow it, the user must be allowed CLUSTER SLOTS"
            return f"hash slot {self.number} has moved to {error.host}:{error.port}{advice}"
        if isinstance(error, exceptions.AskError | exceptions.TryAgainError):
            return f"hash slot {self.number} is being moved to another shard"
        if isinstance(error, exceptions.ClusterDownError):
            return f"its cluster is down: {error}"
        return None

    def _ask(self, address: Address) -> Address:
        # A frozen node accepts connections, so it gets no longer to answer than a dead one gets to connect.
        with self._client(address, socket_timeout=self._options["socket_connect_timeout"]) as client:
            ranges = _slot_ranges(client)
        if ranges is None:  # A proxy hides the shards, and routes each command itself.
            return address
        nodes, primary = set(), None
        for first, last, *shard in ranges:
            addresses = [(host or address[0], port) for host, port, *_ in shard]  # No host means "the one you asked".
            nodes.update(addresses)
            if first <= self.number <= last:
                primary = addresses[0]
        if primary is None:
            raise exceptions.ConnectionError(f"no node of its cluster serves hash slot {self.number}")
        if self._primary not in (
            None,
            primary,
        ):  # Each connection to a frozen primary would otherwise have to time out.
            self.moves += 1
        self._nodes, self._primary = nodes, primary
        return primary

    @contextmanager
    def _client(self, address: Address, **overrides: Any) -> Iterator[Any]:
        host, port = address
        options: dict[str, Any] = {**self._options, "host": host, "port": port, "decode_responses": True, **overrides}
        with redis.Redis.from_pool(redis.ConnectionPool(**options)) as client:
            client.connection_pool.release(client.connection_pool.get_connection())  # so its errors are not a reply's
            yield client


def checkpoint_key(client: Any, keys: Keys, name: str) -> str:
    """The key of a checkpoint. One that was stored without the hash tag, which works on a single shard, stays there."""
    key, untagged = keys.checkpoint(name), Keys(keys.prefix.strip("{}")).checkpoint(name)
    if key == untagged:
        return key
    # The second command fails the pipeline on a former primary, whose answer to the first would mean nothing.
    found, _ = client.pipeline(transaction=False).exists(untagged).exists(key).execute(raise_on_error=False)
    return untagged if found == 1 else key


def _refuses_two_slots(client: Any, keys: Keys) -> bool:
    """Whether the server refuses a command whose keys lie in two slots.

    This is the test, rather than `INFO`, because a server that accepts such commands may hold runs under the plain
    prefix, whatever it calls itself.
    """
    try:
        client.sunion(keys.absent(0), keys.absent(1))
    except exceptions.ResponseError as error:
        return isinstance(error, exceptions.ClusterCrossSlotError) or _slot_ranges(client) is not None
    return False


def _slot_ranges(client: Any) -> list[Any] | None:
    """The reply to `CLUSTER SLOTS`, or `None` if the server has no such command for this user."""
    try:
        return list(client.execute_command("CLUSTER", "SLOTS"))
    except exceptions.ResponseError:
        return None
