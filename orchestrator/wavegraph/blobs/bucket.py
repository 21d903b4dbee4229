"""A blob store in S3, GCS or Azure. obstore takes the endpoint and the credentials from each one's usual variables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from queue import Full, Queue
from threading import Thread

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url

from wavegraph.exceptions import BlobStoreUnavailable

_PART_BYTES = 8 * 2**20
_PARTS_AT_A_TIME = 2
_RETRY_SECONDS = 10
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Bucket:
    def __init__(self, url: str) -> None:
        self.shown = url
        is_plain_http = any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS)
        with _explained(url):
            self._store = from_url(
                url,
                client_options={"allow_http": True} if is_plain_http else None,
                retry_config={"retry_timeout": timedelta(seconds=_RETRY_SECONDS)},
            )

    def put(self, path: str, data: bytes) -> None:
        with _explained(self.shown):
            self._store.put(path, data, use_multipart=False)

    def upload(self, path: str) -> _Multipart:
        return _Multipart(self._store, self.shown, path)

    def get(self, path: str) -> bytes:
        with _explained(self.shown, may_be_missing=True):
            return self._store.get(path).bytes().to_bytes()

    def get_range(self, path: str, start: int, length: int) -> bytes:
        with _explained(self.shown, may_be_missing=True):
            try:
                return self._store.get_range(path, start=start, length=length).to_bytes()
            except BaseError as error:
                if "416 Range Not Satisfiable" in str(error):  # obstore has no class for it
                    return b""
                raise

    def paths(self, folder: str = "") -> Iterator[str]:
        with _explained(self.shown):
            for page in self._store.list(folder or None):
                yield from (each["path"] for each in page)

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError), _explained(self.shown, may_be_missing=True):
                self._store.delete(path)


class _Multipart:
    """Feeds obstore's `put` on a thread. Its `open_writer` cannot abort, and may hang in a forked child."""

    def __init__(self, store: ObjectStore, shown: str, path: str) -> None:
        self._queue: Queue[bytes | Exception | None] = Queue(1)
        self._done: Future[None] = Future()
        Thread(target=self._send, args=(store, shown, path), name="wavegraph-upload", daemon=True).start()

    def write(self, data: bytes) -> None:
        self._offer(data)
        if self._done.done():
            self._done.result()

    def finish(self) -> None:
        self._offer(None)
        self._done.result()

    def abort(self) -> None:
        self._offer(BlobStoreUnavailable("the upload was abandoned"))
        self._done.exception()

    def _offer(self, item: bytes | Exception | None) -> None:
        while not self._done.done():
            with suppress(Full):
                self._queue.put(item, timeout=0.1)
                break

    def _send(self, store: ObjectStore, shown: str, path: str) -> None:
        try:
            with _explained(shown):
                store.put(path, self._taken(), chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_A_TIME)
        except BaseException as error:
            self._done.set_exception(error)
        else:
            self._done.set_result(None)

    def _taken(self) -> Iterator[bytes]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item


@contextmanager
def _explained(url: str, *, may_be_missing: bool = False) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        if may_be_missing and isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
            raise
        cause = " ".join(str(error).partition("Debug source:")[0].split())
        raise BlobStoreUnavailable(f"cannot use the blob store at {url}: {cause}") from None
