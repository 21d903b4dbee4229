"""What the built-in checkpointers share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Self

from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.exceptions import CheckpointConflictError
from wavegraph.model.codec import digest


class BaseCheckpointer(ABC):
    """A `Checkpointer` that threads may share. As a context manager it closes its connections."""

    def load(self, thread_id: str) -> Checkpoint | None:
        return self._read(stored_name(thread_id))

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        name = stored_name(thread_id)
        if revision := self._swap(name, text, expected):
            return revision
        # If a reply was lost and the write was sent again, the second try conflicts with the first. That is a success.
        if (stored := self._read(name)) and stored.text == text:
            return stored.revision
        raise CheckpointConflictError(f"another writer has saved the thread {thread_id!r} since this one read it")

    @abstractmethod
    def delete(self, thread_id: str) -> None:
        """Forget the thread, if there is one."""

    def close(self) -> None:  # noqa: B027 (not every store has a connection)
        """Let go of the connections that this checkpointer opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _read(self, name: str) -> Checkpoint | None: ...

    @abstractmethod
    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        """Write if the revision is `expected`, atomically. Returns the new revision, or `None` if it was not."""


def stored_name(thread_id: str) -> str:
    """A thread's name in storage, safe as any key or case-blind file name. Only a hashed name has a dot."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", thread_id):
        return thread_id
    readable = "-".join(re.findall(r"[a-z0-9]+", thread_id.lower()))[:60]
    return f"{readable or 'thread'}.{digest(thread_id)}"
