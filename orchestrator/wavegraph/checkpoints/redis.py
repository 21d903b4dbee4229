"""Checkpoints in Redis, one hash a thread."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from wavegraph.checkpoints.base import BaseCheckpointer, stored_name
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.exceptions import CheckpointError
from wavegraph.model.codec import digest
from wavegraph.settings import Settings

T = TypeVar("T")


class RedisCheckpointer(BaseCheckpointer):
    """`url` and `prefix` mean what they do for a cluster, and default to the same variables."""

    def __init__(self, url: str | None = None, *, prefix: str | None = None) -> None:
        from redis import Redis

        from wavegraph.store.endpoint import Endpoint

        self._endpoint = Endpoint.of(Settings.read(url=url, prefix=prefix))
        self._redis = Redis.from_pool(self._endpoint.pool())
        self._script = Path(__file__).with_name("swap.lua").read_text(encoding="utf-8")

    def delete(self, thread_id: str) -> None:
        self._write("DEL", self._key(stored_name(thread_id)))

    def close(self) -> None:
        self._redis.close()

    def _read(self, name: str) -> Checkpoint | None:
        text, revision = self._send("HMGET", self._key(name), "document", "revision")
        return None if text is None else Checkpoint(_text(text), _text(revision))

    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        revision = digest(text)
        return (
            revision if self._write("EVAL", self._script, 1, self._key(name), expected or "", revision, text) else None
        )

    def _key(self, name: str) -> str:
        from wavegraph.store.slot import checkpoint_key

        return self._call(lambda: checkpoint_key(self._redis, self._endpoint.keys, name))

    def _send(self, *command: object) -> Any:
        return self._call(lambda: self._redis.execute_command(*command))  # type: ignore[no-untyped-call]

    def _write(self, *command: object) -> Any:
        from wavegraph.store.replicas import execute_replicated

        return self._call(lambda: execute_replicated(self._redis, self._endpoint, *command))

    def _call(self, operation: Callable[[], T]) -> T:
        from redis import RedisError
        from redis.backoff import ExponentialBackoff
        from redis.retry import Retry

        try:
            return Retry(ExponentialBackoff(base=0.05), retries=2).call_with_retry(operation, fail=lambda _: None)
        except RedisError as error:
            raise CheckpointError(
                f"cannot use the checkpoints at {self._endpoint.shown}: {str(error).rstrip('.')}. "
                "Check that Redis is up and has room, and the URL's host, port and password."
            ) from None


def _text(reply: bytes | str | None) -> str:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply or ""
