"""What a blob store must do, and which one a location names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from wavegraph.blobs.folder import Folder
from wavegraph.exceptions import ConfigurationError
from wavegraph.extras import needing

_BUCKETS = ("s3", "gs", "az")
_MISTYPED_URLS = tuple(f"{scheme}{rest}" for scheme in _BUCKETS for rest in (":", "//"))
"""Taken for a relative path, one of these would give each process a folder of its own."""


class Upload(Protocol):
    def write(self, data: bytes) -> None: ...

    def finish(self) -> None:
        """The object is whole and durable once this returns."""

    def abort(self) -> None: ...


class Store(Protocol):
    """Objects by path. A missing one raises `FileNotFoundError`, and any other failure `BlobStoreUnavailable`."""

    shown: str

    def put(self, path: str, data: bytes) -> None: ...

    def upload(self, path: str) -> Upload: ...

    def get(self, path: str) -> bytes: ...

    def get_range(self, path: str, start: int, length: int) -> bytes:
        """Fewer bytes if the object ends sooner."""

    def paths(self, folder: str = "") -> Iterator[str]: ...

    def delete(self, paths: Sequence[str]) -> None:
        """Those that are missing are skipped."""


def store_at(location: str) -> Store:
    """Touches nothing yet."""
    if "://" not in location and not location.startswith(_MISTYPED_URLS):
        return Folder(Path(location).expanduser().absolute())
    url = urlsplit(location)
    if url.scheme == "file" and not url.netloc:
        return Folder(Path(unquote(url.path)))
    if url.scheme not in _BUCKETS or not url.netloc or url.query or ":" in url.netloc or "@" in url.netloc:
        raise ConfigurationError(
            "WAVEGRAPH_BLOBS must be a folder, or s3://, gs:// or az:// with a bucket and any prefix, and no more"
        )
    if _first_pid() != os.getpid():  # obstore's threads are missing in a forked child, which would wait for ever.
        raise ConfigurationError(
            f"this process was forked from one that had used the blob store at {location}, so it cannot use it. "
            "Put and open blobs only after the fork, or start the process with multiprocessing's 'spawn'."
        )
    return _bucket(location)


@cache
def _first_pid() -> int:
    return os.getpid()


@lru_cache(maxsize=8)
def _bucket(url: str) -> Store:
    with needing("blobs"):
        from wavegraph.blobs.bucket import Bucket
    return Bucket(url)
