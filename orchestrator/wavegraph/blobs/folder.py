"""A blob store in a folder. obstore has one too, but it does not sync a file, and hides what a killed writer left."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wavegraph.exceptions import BlobStoreUnavailable


class Folder:
    def __init__(self, root: Path) -> None:
        self.shown = str(root)
        self._root = root

    def put(self, path: str, data: bytes) -> None:
        upload = self.upload(path)
        upload.write(data)
        upload.finish()

    def upload(self, path: str) -> _File:
        return _File(self._root, self._root / path)

    def get(self, path: str) -> bytes:
        with _explained(self._root, unless=FileNotFoundError):
            return (self._root / path).read_bytes()

    def get_range(self, path: str, start: int, length: int) -> bytes:
        with _explained(self._root, unless=FileNotFoundError), (self._root / path).open("rb") as file:
            file.seek(start)
            return file.read(length)

    def paths(self, folder: str = "") -> Iterator[str]:
        """A folder that cannot be listed is an error, or a blob would seem to have no claims."""
        for name in [folder] if folder else self._names(self._root):
            yield from (f"{name}/{each}" for each in self._names(self._root / name))

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with _explained(self._root):
                (self._root / path).unlink(missing_ok=True)
            with suppress(OSError):  # It still has files.
                (self._root / path).parent.rmdir()

    def _names(self, folder: Path) -> list[str]:
        with _explained(self._root), suppress(FileNotFoundError, NotADirectoryError):
            return [each.name for each in folder.iterdir()]
        return []


class _File:
    def __init__(self, root: Path, path: Path) -> None:
        self._root, self._path = root, path
        with _explained(root):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")

    def write(self, data: bytes) -> None:
        with _explained(self._root):
            self._file.write(data)

    def finish(self) -> None:
        with _explained(self._root):
            self._file.close()
            for path in (self._path, self._path.parent, self._root):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()


@contextmanager
def _explained(root: Path, unless: type[OSError] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except OSError as error:
        raise BlobStoreUnavailable(f"cannot use the blob store at {root}: {error.strerror}") from None
