"""The connection to Redis: scripts, key names, and what to do when it does not answer."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any, TypeVar
from weakref import WeakSet

from redis import exceptions

from wavegraph.endpoint import Endpoint, flaw_of_server
from wavegraph.exceptions import DamagedRecord
from wavegraph.link import Link
from wavegraph.model.codec import Codec, check_format

T = TypeVar("T")

_PASSING = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, exceptions.MasterDownError)
_REFUSALS = (exceptions.AuthenticationError, exceptions.NoPermissionError, exceptions.OutOfMemoryError)
_REFUSAL_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "OOM")


class Database:
    def __init__(self, endpoint: Endpoint, *, patience: float = 2) -> None:
        """A call is repeated for `patience` seconds before it raises `RedisUnavailable`. Safe across forks."""
        self.endpoint = endpoint
        self._patience = patience
        self._connect()
        _databases.add(self)

    def key(self, *parts: str) -> str:
        return ":".join((self.endpoint.prefix, *parts))

    def call(self, operation: Callable[[], T]) -> T:
        """`operation` may have taken effect although it failed, so it must be safe to repeat."""
        give_up, pause = time.monotonic() + self._patience, 0.01
        while True:
            try:
                return operation()
            except (*_PASSING, *_REFUSALS) as error:
                if isinstance(error, exceptions.ReadOnlyError):  # after a failover its name leads to another server
                    self.redis.connection_pool.disconnect(inuse_connections=False)
                if isinstance(error, _REFUSALS) or time.monotonic() + pause > give_up:
                    raise self.endpoint.unavailable(error) from None
            except exceptions.ResponseError as error:
                if str(error).startswith(_REFUSAL_CODES) or flaw_of_server(error):
                    raise self.endpoint.unavailable(error) from None
                if "WRONGTYPE" in str(error):
                    problem = "a key in Redis is damaged, or something else uses our prefix"
                    raise DamagedRecord(f"{problem}: {error}") from None
                raise
            except exceptions.InvalidResponse as error:
                raise self.endpoint.unavailable(error) from None
            time.sleep(pause)
            pause = min(pause * 2, 0.25)

    def command(self, *words: object) -> Any:
        return self.call(lambda: self.redis.execute_command(*words))

    def script(self, name: str, *arguments: str | float | Iterable[Any]) -> Any:
        """Run `lua/<name>.lua`. A list or a dict is passed flat, after its length."""
        source, sha = _script(name)
        flat: list[object] = [self.endpoint.prefix]
        for argument in arguments:
            if isinstance(argument, str | int | float):
                flat.append(int(argument) if isinstance(argument, bool) else argument)
            else:
                members = list(chain.from_iterable(argument.items()) if isinstance(argument, Mapping) else argument)
                flat += (len(members), *members)

        def run() -> Any:
            try:
                return self.redis.execute_command("EVALSHA", sha, 0, *flat)
            except exceptions.NoScriptError:
                return self.redis.execute_command("EVAL", source, 0, *flat)

        return self.call(run)

    def now(self) -> float:
        """By Redis's clock, the only one that a cluster trusts."""
        seconds, microseconds = self.command("TIME")
        return float(seconds + microseconds / 1e6)

    def close(self) -> None:
        self.redis.connection_pool.disconnect()

    def _connect(self) -> None:
        pool = self.endpoint.pool()
        pool.connection_kwargs.update(decode_responses=True, encoding_errors="replace")
        self.redis: Any = Link(pool)


def _reconnect_all() -> None:
    """Another thread may have held a pool's lock at the fork, and would never release the child's copy."""
    for database in _databases:
        database._connect()


_databases: WeakSet[Database] = WeakSet()
os.register_at_fork(after_in_child=_reconnect_all)


def pairs(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def unwrap(stored: str, codec: Codec[T], what: str) -> T:
    """Read JSON that is stored after its format version and a space."""
    found, _, text = stored.partition(" ")
    check_format(found, what)
    return codec.load(text)


@cache
def _script(name: str) -> tuple[str, str]:
    def read(stem: str) -> str:
        return (files(__package__) / "lua" / f"{stem}.lua").read_text(encoding="utf-8")

    flags, _, body = read(name).partition("\n")
    libraries = ["prelude", *(line.split()[-1] for line in body.splitlines() if line.startswith("-- uses "))]
    source = "\n".join([flags, *map(read, libraries), body])
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
