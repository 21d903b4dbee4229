"""Stores a blob block by block, so that its size makes no difference to memory."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from uuid import uuid4

from wavegraph.blobs import layout
from wavegraph.blobs.layout import BLOCK_BYTES, MANIFEST, MOST_BYTES, Manifest
from wavegraph.blobs.stores import Store, Upload
from wavegraph.exceptions import BlobStoreUnavailable, InvalidInput
from wavegraph.model.blobs import ID_PREFIX, Blob
from wavegraph.model.formats import FORMAT
from wavegraph.values import encryption


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InvalidInput(f"a blob may have {MOST_BYTES:,} bytes, and this one has more")


class Putter:
    """One caller's part in its puts. A node has more to say than this."""

    def check(self) -> None:
        """Called before each chunk. It raises if the caller is to stop."""

    def earlier(self, blob: Blob) -> Blob | None:
        """A blob with the same content, which is to be returned in place of this new one."""
        return None

    def keep(self, blob: Blob) -> Blob:
        """Called once a new blob is stored whole. The put returns what this returns."""
        return blob


class Writer:
    """One blob. It may be called from different threads, as when a cancelled task aborts it during a write."""

    def __init__(
        self, store: Store, name: str | None, content_type: str, claim_for: Callable[[str], str], putter: Putter
    ) -> None:
        """`claim_for` is given the blob's id before anything is stored, and returns the name of its first claim."""
        self._store = store
        self._name, self._content_type = name, content_type
        self._claim_for = claim_for
        self._putter = putter
        self._id = ID_PREFIX + uuid4().hex
        self._key_id = encryption.current_key_id()
        self._lock = threading.Lock()
        self._buffer = bytearray()
        self._size = 0
        self._blocks: list[tuple[int, str]] = []
        self._claim: str | None = None
        self._upload: Upload | None = None
        self._is_aborted = False

    def write(self, data: bytes | memoryview) -> None:
        self._putter.check()
        with self._lock:
            self._size += len(data)
            check_size(self._size)
            self._buffer += data
            while len(self._buffer) > BLOCK_BYTES and not self._is_aborted:
                self._upload = self._upload or self._store.upload(self._begin())
                self._upload.write(self._take_block())

    def finish(self) -> Blob:
        with self._lock:
            last = self._take_block() if self._buffer else b""
            digest = layout.digest_of(self._blocks)
            blob = Blob(id=self._id, size=self._size, digest=digest, name=self._name, content_type=self._content_type)
            if not (same := self._putter.earlier(blob)) and not self._is_aborted:
                self._commit(blob, last)
                return self._putter.keep(blob)
        self.abort()
        return same or blob

    def abort(self) -> None:
        """What cannot be deleted now is collected later, like any blob that nothing refers to."""
        with self._lock, suppress(BlobStoreUnavailable):
            self._is_aborted = True
            if self._upload:
                self._upload.abort()
            if self._claim:
                layout.remove_claim(self._store, self._id, self._claim)

    def _begin(self) -> str:
        """Claim the blob, and return the path of its bytes."""
        claim = self._claim_for(self._id)
        self._store.put(layout.claim_path(self._id, claim), b"")
        self._claim = claim
        return layout.data_path(self._id, self._key_id)

    def _take_block(self) -> bytes:
        plain = bytes(memoryview(self._buffer)[:BLOCK_BYTES])
        del self._buffer[:BLOCK_BYTES]
        context = layout.context_of(self._id, len(self._blocks))
        stored = b"".join(encryption.encrypt_stream([plain], context, self._key_id))
        self._blocks.append((len(stored), sha256(plain).hexdigest()))
        return stored

    def _commit(self, blob: Blob, last: bytes) -> None:
        if self._upload:
            self._upload.write(last)
            self._upload.finish()
        else:
            self._store.put(self._begin(), last)
        text = f"{FORMAT} {MANIFEST.dump(Manifest(blob, self._blocks))}"
        stored = encryption.encrypt(text, layout.context_of(self._id, "manifest"), self._key_id)
        self._store.put(layout.manifest_path(self._id), stored.encode())
