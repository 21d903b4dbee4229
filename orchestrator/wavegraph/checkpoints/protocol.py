"""What a store must do to hold checkpoints."""

from __future__ import annotations

from typing import NamedTuple, Protocol, runtime_checkable


class Checkpoint(NamedTuple):
    text: str
    """A JSON document, in ASCII."""
    revision: str
    """Whatever the store needs in order to tell this save from any other."""


@runtime_checkable
class Checkpointer(Protocol):
    """Both methods block, and are never called on an event loop."""

    def load(self, thread_id: str) -> Checkpoint | None: ...

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        """Replace the checkpoint atomically and return its new revision.

        Raise `CheckpointConflictError` unless the stored revision is `expected`, where `None` means that there is none.
        """
