"""A blob as a file. No byte is handed out before its block has been checked against the `Blob`."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import AsyncIterator, Callable, Generator
from hashlib import sha256
from itertools import accumulate
from typing import Any, Self

from cachetools import LRUCache

from wavegraph.blobs import layout
from wavegraph.blobs.layout import BLOCK_BYTES, MANIFEST
from wavegraph.blobs.stores import Store
from wavegraph.exceptions import DamagedBlob, DamagedRecord, InvalidInput, UnknownBlob
from wavegraph.model.blobs import Blob
from wavegraph.model.formats import NewerFormat
from wavegraph.values import encryption

_BLOCKS_KEPT = 2  # Readers of PDF and ZIP go back and forth between the end of a file and its body.
_CHUNK_BYTES = 2**20


class _Blocks(io.RawIOBase):
    def __init__(self, store: Store, wanted: Blob | str) -> None:
        self._cache: LRUCache[int, bytes] = LRUCache(_BLOCKS_KEPT)
        self._store = store
        self._id = wanted if isinstance(wanted, str) else wanted.id
        self._what = f"the blob {self._id}"
        self._position = 0
        try:
            stored = store.get(layout.manifest_path(self._id)).decode()
            text = encryption.decrypt(stored, layout.context_of(self._id, "manifest"), self._what)
            manifest = MANIFEST.load_stamped(text)
            digest = layout.digest_of(manifest.blocks)
        except FileNotFoundError:
            raise self._missing() from None
        except NewerFormat:
            raise
        except (DamagedRecord, ValueError):
            raise self._altered("its manifest") from None
        if len(manifest.blocks) != -(-manifest.blob.size // BLOCK_BYTES):
            raise self._altered("its manifest")
        self.key_id = encryption.key_id_of(stored)
        self.blob = manifest.blob if isinstance(wanted, str) else wanted
        self.name = self.blob.name or self._id
        self._blocks = manifest.blocks
        self._starts = [0, *accumulate(length for length, _ in self._blocks)]
        if (self.blob.id, self.blob.size, self.blob.digest) != (self._id, manifest.blob.size, digest):
            raise DamagedBlob(f"{self._what} has another size or digest than this Blob says. One of them was altered.")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.blob.size}[whence]
        if position < 0:
            raise OSError("cannot seek before the start of a blob")  # as a file does, on which zipfile relies
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.blob.size:
            return 0
        index, offset = divmod(self._position, BLOCK_BYTES)
        if index not in self._cache:
            self._cache[index] = self._read(index)
        part = memoryview(self._cache[index])[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        self._cache.clear()
        super().close()

    def _read(self, index: int) -> bytes:
        altered = self._altered(f"the block at byte {index * BLOCK_BYTES:,}")
        path, context = layout.data_path(self._id, self.key_id), layout.context_of(self._id, index)
        try:
            length, digest = self._blocks[index]
            stored = self._store.get_range(path, self._starts[index], min(max(length, 1), 2 * BLOCK_BYTES))
            plain = b"".join(encryption.decrypt_stream([stored], context, self.key_id, self._what))
        except FileNotFoundError:
            raise self._missing() from None
        except (encryption.AlteredData, IndexError):
            raise altered from None
        if sha256(plain).hexdigest() != digest or len(plain) != min(self.blob.size - index * BLOCK_BYTES, BLOCK_BYTES):
            raise altered
        return plain

    def _missing(self) -> UnknownBlob:
        return UnknownBlob(
            f"{self._what} is not in the store at {self._store.shown}. Either nothing referred to it any more, "
            "or it was put in another store (WAVEGRAPH_BLOBS)."
        )

    def _altered(self, part: str) -> DamagedBlob:
        return DamagedBlob(f"{self._what} was altered in the store at {self._store.shown}: {part} is not what was put")


class BlobFile(io.BufferedReader):
    """A binary file that can be read and can seek."""

    def __init__(self, store: Store, wanted: Blob | str) -> None:
        blocks = _Blocks(store, wanted)
        super().__init__(blocks)
        self.blob = blocks.blob
        self.key_id = blocks.key_id or None
        """The id of the encryption key that the blob needs."""


class AsyncBlobFile:
    """The async version of `BlobFile`, for `async with` or `await`. `async for` gives its bytes in chunks."""

    def __init__(self, open_file: Callable[[], BlobFile]) -> None:
        self._open_file = open_file
        self._opened: BlobFile | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._opened = self._opened or await asyncio.to_thread(self._open_file)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._file.close)  # It waits for a read that a cancelled task has left behind.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.read(_CHUNK_BYTES):
            yield chunk

    @property
    def blob(self) -> Blob:
        return self._file.blob

    async def read(self, size: int = -1) -> bytes:
        return await asyncio.to_thread(self._file.read, size)

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return await asyncio.to_thread(self._file.seek, offset, whence)

    @property
    def _file(self) -> BlobFile:
        if self._opened is None:
            raise InvalidInput("open the blob with `async with` before you read it")
        return self._opened
