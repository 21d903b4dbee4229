"""Checkpoints that last as long as their checkpointer."""

from __future__ import annotations

import threading

from wavegraph.checkpoints.base import BaseCheckpointer, stored_name
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.model.codec import digest


class MemoryCheckpointer(BaseCheckpointer):
    def __init__(self) -> None:
        self._stored: dict[str, Checkpoint] = {}
        self._lock = threading.Lock()

    def delete(self, thread_id: str) -> None:
        with self._lock:
            self._stored.pop(stored_name(thread_id), None)

    def _read(self, name: str) -> Checkpoint | None:
        return self._stored.get(name)

    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        new = Checkpoint(text, digest(text))
        with self._lock:
            stored = self._read(name)
            if (stored and stored.revision) != expected:
                return None
            self._stored[name] = new
        return new.revision
