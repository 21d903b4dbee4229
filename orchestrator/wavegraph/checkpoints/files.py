"""Checkpoints in files."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wavegraph.checkpoints.base import BaseCheckpointer, stored_name
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.exceptions import CheckpointConflictError, CheckpointError, InvalidInput
from wavegraph.model.codec import digest


class SingleFile:
    """A checkpointer that keeps one run in one file, whatever the thread's id."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or (isinstance(path, str) and re.match(r"file:|[\w+]+://", path)):
            raise InvalidInput("checkpoint must be a file's path. For a URL or a checkpointer, use Runner.arun_graph.")
        self._path = Path(path).resolve()  # a node may change directory, and a link is to be followed, not replaced

    def load(self, thread_id: str) -> Checkpoint | None:
        try:
            text = self._path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise CheckpointError(f"cannot read the checkpoint {self._path}: {error}") from None
        return Checkpoint(text, digest(text))

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        draft = self._path.with_name(f".{self._path.name}.new")
        try:
            with _locked(self._path.parent) as folder:
                stored = self.load(thread_id)
                if (stored and stored.revision) != expected:
                    raise CheckpointConflictError(f"another process has saved {self._path} since this one read it")
                with draft.open("w", encoding="utf-8") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path)
                os.fsync(folder)
        except OSError as error:
            raise CheckpointError(f"cannot save the checkpoint {self._path}: {error}") from None
        return digest(text)


class FileCheckpointer(BaseCheckpointer):
    """A folder, made on demand, with one file a thread. `Graph.run(checkpoint=...)` reads the same files."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).resolve()

    def delete(self, thread_id: str) -> None:
        path = self._path(stored_name(thread_id))
        try:
            with _locked(self._folder):
                path.unlink(missing_ok=True)
        except OSError as error:
            raise CheckpointError(f"cannot delete the checkpoint {path}: {error}") from None

    def _read(self, name: str) -> Checkpoint | None:
        return SingleFile(self._path(name)).load(name)

    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        with suppress(CheckpointConflictError):
            return SingleFile(self._path(name)).save(name, text, expected)
        return None

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Lock the folder and yield its descriptor. The file cannot hold the lock, because each save replaces it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a node has forked meanwhile
        os.close(descriptor)
