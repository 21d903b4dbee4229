"""The connection to Redis: commands, pipelines and scripts, and what to do when it does not answer."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from redis import Redis, exceptions

from wavegraph.exceptions import ArchiveUnavailable, DamagedRecord
from wavegraph.store.calls import Call, Command, Evaluation, commands_for
from wavegraph.store.connections import borrowed, reply_to
from wavegraph.store.endpoint import Endpoint, flaw_of_server
from wavegraph.store.keys import Keys
from wavegraph.store.replicas import REPLICATED_SCRIPTS, execute_replicated, pipeline_replicated
from wavegraph.values import encryption

if TYPE_CHECKING:
    from wavegraph.store.archived import ArchivedRuns

T = TypeVar("T")

_TEMPORARY = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.MasterDownError)
_REFUSALS = (exceptions.AuthenticationError, exceptions.NoPermissionError, exceptions.OutOfMemoryError)
_REFUSAL_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "OOM")  # redis-py has no class for these error codes

_ALL_REPLICATED = ContextVar("all_replicated", default=False)


class Database:
    archive: ArchivedRuns | None = None
    """Only a `ReadThrough` has one."""

    def __init__(self, endpoint: Endpoint, *, patience: float = 2, is_client: bool = False) -> None:
        """A call is repeated for `patience` seconds before it raises `RedisUnavailable`. It is safe across forks."""
        self.endpoint = endpoint
        self.keys = Keys(lambda: self.call(endpoint.key_prefix))
        self._patience = patience
        self._is_client = is_client
        self._connect()
        _databases.add(self)

    def call(self, operation: Callable[[], T]) -> T:
        """Run `operation`, with retries. It may have taken effect although it failed, so it must be safe to repeat."""
        deadline, pause = time.monotonic() + self._patience, 0.01
        while True:
            try:
                return operation()
            except (*_TEMPORARY, *_REFUSALS) as error:
                if isinstance(error, _REFUSALS) or time.monotonic() + pause > deadline:
                    raise self.endpoint.unavailable(error) from None
            except exceptions.ResponseError as error:
                raise self._explained(error) from None
            except exceptions.InvalidResponse as error:
                raise self.endpoint.unavailable(error) from None
            time.sleep(pause)
            pause = min(pause * 2, 0.25)

    def command(self, *words: object) -> Any:
        execute = self._execute_replicated if _ALL_REPLICATED.get() else self.redis.execute_command
        return self.call(lambda: execute(*words))

    def pipeline(
        self, commands: Iterable[Sequence[object]], *, atomic: bool = False, despite_damage: bool = False
    ) -> list[Any]:
        """Send many commands in one round trip, and return their replies. `atomic` lets no write come between them.

        With `despite_damage`, a key of the wrong type gives `None`, so that one run cannot spoil a list of many.
        """
        batch = list(commands)

        def send() -> list[Any]:
            if _ALL_REPLICATED.get() and not atomic:
                replies = self._pipeline_replicated(batch)
            else:
                replies = self._transaction(batch) if atomic else self._pipeline(batch)
            for reply in replies:
                if isinstance(reply, Exception) and not (despite_damage and _is_wrong_type(reply)):
                    raise reply
            return [None if isinstance(reply, Exception) else reply for reply in replies]

        return self.call(send)

    def script(self, name: str, /, **parameters: Any) -> Any:
        """Run `lua/<name>.lua` with the parameters that it declares."""
        evaluation = Evaluation(self.keys, [Call(name, parameters)])
        is_replicated = name in REPLICATED_SCRIPTS or _ALL_REPLICATED.get()
        execute = self._execute_replicated if is_replicated else self.redis.execute_command

        def run() -> Any:
            try:
                [reply] = evaluation.replies(execute(*evaluation.by_digest))
            except exceptions.NoScriptError:
                [reply] = evaluation.replies(execute(*evaluation.by_source))
            if isinstance(reply, Exception):
                raise reply
            return reply

        return self.call(run)

    def batch(self, calls: Sequence[Call | Command]) -> list[Any]:
        """Run many scripts and commands in one round trip. Returns the reply of each, or the error that it would raise.

        An outage is raised, after all have been tried again, so each must be safe to repeat. If any must wait for the
        replicas, all do, once. They run in order, except that a script which is new to the server runs after the rest.
        """
        is_replicated = self.endpoint.wait_for_replicas and (
            _ALL_REPLICATED.get() or any(isinstance(each, Call) and each.script in REPLICATED_SCRIPTS for each in calls)
        )
        send = self._pipeline_replicated if is_replicated else self._pipeline
        commands: list[Any] = list(commands_for(self.keys, calls))

        def run() -> list[Any]:
            replies = send([each.by_digest if isinstance(each, Evaluation) else each for each in commands])
            if new := [index for index, reply in enumerate(replies) if isinstance(reply, exceptions.NoScriptError)]:
                for index, reply in zip(new, send([commands[index].by_source for index in new]), strict=True):
                    replies[index] = reply
            return [
                self._explained(each) if isinstance(each, exceptions.ResponseError) else each
                for command, reply in zip(commands, replies, strict=True)
                for each in (command.replies(reply) if isinstance(command, Evaluation) else [reply])
            ]

        return self.call(run)

    @contextmanager
    def replicated(self) -> Iterator[None]:
        """If writes wait for the replicas, then in this block every command, script and plain pipeline does.

        It is for code that reads and then acts on what it has read, with no revision to check. Otherwise a failover
        between the two would keep the act and lose its cause. One wait after the reads would not do, since the next
        primary may be the one that answers it.
        """
        token = _ALL_REPLICATED.set(self.endpoint.wait_for_replicas > 0)
        try:
            yield
        finally:
            _ALL_REPLICATED.reset(token)

    def scan(self, pattern: str) -> Iterator[str]:
        """The keys that match, some perhaps twice. It goes through all of Redis, so it is for rare jobs."""
        cursor = None
        while cursor != 0:
            cursor, keys = self.command("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5_000)
            yield from keys

    def now(self) -> float:
        """The time by Redis's clock, which is the only one that a cluster trusts."""
        seconds, microseconds = self.command("TIME")
        return float(seconds + microseconds / 1e6)

    @property
    def direct(self) -> Database:
        """The same, but reading Redis alone."""
        return self

    def refuse_without_archive(self, finding: str = "the run is archived, unless it has been deleted") -> None:
        """Raise in a client that lacks the cluster's archive, since that cannot tell what is gone."""
        if self._is_client and not self.archive and self.command("EXISTS", self.keys.archive()):
            raise lacks_archive(finding)

    def plain_client(self) -> str | None:
        """In a client that writes plain text, `none` and the ids of its keys. `lua/lib/encryption.lua` judges them."""
        if self._is_client and not encryption.current_key_id():
            return " ".join(["none", *encryption.key_ids()])
        return None

    def close(self) -> None:
        self.redis.connection_pool.disconnect()

    def _explained(self, error: exceptions.ResponseError) -> Exception:
        if isinstance(error, _REFUSALS) or str(error).startswith(_REFUSAL_CODES) or flaw_of_server(error):
            return self.endpoint.unavailable(error)
        if str(error).startswith("NOKEY "):
            return encryption.MissingKey("nothing was stored: a write to this cluster", str(error).split()[1])
        if _is_wrong_type(error):
            return DamagedRecord(f"a key in Redis is damaged, or something else uses our prefix: {error}")
        return error

    def _pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """The error of a command stands in place of its reply."""
        if not commands:
            return []
        with borrowed(self.redis) as connection:
            connection.send_commands(commands)
            return [reply_to(command, self.redis, connection) for command in commands]

    def _transaction(self, commands: Sequence[Command]) -> list[Any]:
        with self.redis.pipeline(transaction=True) as pipeline:
            for words in commands:
                pipeline.execute_command(*words)
            return list(pipeline.execute(raise_on_error=False))

    def _execute_replicated(self, *words: object) -> Any:
        return execute_replicated(self.redis, self.endpoint, *words)

    def _pipeline_replicated(self, commands: Sequence[Sequence[object]]) -> list[Any]:
        return pipeline_replicated(self.redis, self.endpoint, commands)

    def _connect(self) -> None:
        pool = self.endpoint.pool()
        pool.connection_kwargs.update(decode_responses=True, encoding_errors="replace")
        self.redis: Any = Redis(connection_pool=pool)


def lacks_archive(finding: str) -> ArchiveUnavailable:
    return ArchiveUnavailable(f"{finding}, and this process has no WAVEGRAPH_ARCHIVE. Give it the coordinators' one.")


def _is_wrong_type(error: Exception) -> bool:
    return "WRONGTYPE" in str(error)


def _reconnect_all() -> None:
    """Give a forked child new pools. Another thread may have held a pool's lock, which the child could never take."""
    for database in _databases:
        database._connect()


_databases: WeakSet[Database] = WeakSet()
os.register_at_fork(after_in_child=_reconnect_all)


def pairs(flat: list[str]) -> dict[str, str]:
    """A hash, from the list of keys and values in which a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def member(uid: str, name: object) -> str:
    """How an index that all runs share names a run's task, timer or question."""
    return f"{uid} {name}"
