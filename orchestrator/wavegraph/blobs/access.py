"""Putting and opening blobs, in the same way for nodes, clients and one process."""

from __future__ import annotations

import asyncio
import atexit
import os
import shutil
from collections.abc import AsyncIterable, Callable
from contextlib import closing
from copy import copy
from functools import cache, partial
from tempfile import mkdtemp
from threading import Lock
from uuid import uuid4

from wavegraph.blobs import layout
from wavegraph.blobs.arguments import (
    CHUNK_BYTES,
    Content,
    Reference,
    check_labels,
    check_reference,
    chunks_of,
)
from wavegraph.blobs.reading import AsyncBlobFile, BlobFile
from wavegraph.blobs.stores import Store, store_at
from wavegraph.blobs.writing import Putter, Writer
from wavegraph.exceptions import ConfigurationError
from wavegraph.model.blobs import Blob
from wavegraph.settings import Settings

_LOCAL_CLAIM = "local"
_LOCK = Lock()


class Blobs:
    def __init__(self, location: str | None = None, register: Callable[[str, str], object] | None = None) -> None:
        """`register` tells a cluster of a new blob's id and claim. The default `location` is the setting."""
        self._location = location
        self._register = register
        self._putter = Putter()

    def _put_by(self, putter: Putter) -> Blobs:
        """The same blobs, for a caller that has a part in its puts."""
        blobs = copy(self)
        blobs._putter = putter
        return blobs

    @property
    def store(self) -> Store:
        return store_at(self._location or Settings.read().blobs or self._fallback())

    def put(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        writer = self._writer(content, name, content_type)
        try:
            _feed(writer, content)
            return writer.finish()
        except BaseException:
            writer.abort()
            raise

    async def aput(self, content: Content, *, name: str | None = None, content_type: str | None = None) -> Blob:
        """It holds a thread for one chunk at a time, and none while it waits for an async source."""
        writer = await asyncio.to_thread(self._writer, content, name, content_type)
        try:
            if isinstance(content, AsyncIterable):
                pieces, size = list[bytes](), 0
                async for piece in content:
                    pieces.append(bytes(piece) if isinstance(piece, bytearray | memoryview) else piece)
                    size += len(piece) if isinstance(piece, bytes | bytearray | memoryview) else CHUNK_BYTES
                    if size >= CHUNK_BYTES:
                        await asyncio.to_thread(_feed, writer, pieces)
                        pieces, size = [], 0
                await asyncio.to_thread(_feed, writer, pieces)
            else:
                chunks = chunks_of(content)
                while chunk := await asyncio.to_thread(next, chunks, None):
                    await asyncio.to_thread(_feed, writer, chunk)
            return await asyncio.to_thread(writer.finish)
        except BaseException:
            await asyncio.to_thread(writer.abort)
            raise

    def open(self, blob: Reference) -> BlobFile:
        wanted = check_reference(blob)
        return BlobFile(self.store, wanted)

    def aopen(self, blob: Reference) -> AsyncBlobFile:
        return AsyncBlobFile(partial(self.open, check_reference(blob)))

    def _writer(self, content: object, name: str | None, content_type: str | None) -> Writer:
        labels = check_labels(content, name, content_type)
        return Writer(self.store, *labels, self._claim_for, self._putter)

    def _claim_for(self, blob_id: str) -> str:
        if self._register is None:
            return _LOCAL_CLAIM
        self._register(blob_id, claim := uuid4().hex)
        return claim

    def _fallback(self) -> str:
        raise ConfigurationError(
            "there is no blob store. Set WAVEGRAPH_BLOBS to a folder or to s3://BUCKET/PREFIX, in every process."
        )


class LocalBlobs(Blobs):
    """The blobs of runs in one process. Without `WAVEGRAPH_BLOBS`, they go with the process."""

    def __init__(self) -> None:
        super().__init__()

    def delete(self, blob: Reference) -> None:
        """Nothing else deletes a blob that one process has put. It stays for as long as a cluster refers to it."""
        wanted = check_reference(blob)
        layout.remove_claim(self.store, wanted if isinstance(wanted, str) else wanted.id, _LOCAL_CLAIM)

    def _fallback(self) -> str:
        with _LOCK:
            return _temporary_folder()


@cache
def _temporary_folder() -> str:
    folder, owner = mkdtemp(prefix="wavegraph-blobs-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _feed(writer: Writer, content: object) -> None:
    with closing(chunks_of(content)) as chunks:
        for chunk in chunks:
            writer.write(chunk)
