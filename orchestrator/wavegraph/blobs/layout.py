"""The objects that make up a blob, in a folder that is named by its id. `docs/formats.md` describes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256

from wavegraph.blobs.stores import Store
from wavegraph.model.blobs import Blob
from wavegraph.model.codec import Codec
from wavegraph.values.blobs import ID

BLOCK_BYTES = 2 * 2**20
"""Each block is checked and encrypted by itself, so that a reader can seek. A `Blob`'s digest depends on this."""

MOST_BYTES = 64 * 2**30
"""S3 takes 10,000 parts, and a larger part would take more memory."""

_CLAIM = "claim-"


@dataclass(frozen=True)
class Manifest:
    """It is stored last, so a blob that has one is whole."""

    blob: Blob
    blocks: list[tuple[int, str]]
    """Each block's length as it is stored, and the SHA-256 of its plain bytes."""


MANIFEST: Codec[Manifest] = Codec(Manifest, "a blob's manifest", defaults=True)


def digest_of(blocks: Iterable[tuple[int, str]]) -> str:
    return sha256(b"".join(bytes.fromhex(digest) for _, digest in blocks)).hexdigest()


def manifest_path(blob_id: str) -> str:
    return f"{blob_id}/manifest"


def data_path(blob_id: str, key_id: str) -> str:
    """It names the encryption key, so that a listing says which keys are still needed."""
    return f"{blob_id}/data.{key_id}" if key_id else f"{blob_id}/data"


def claim_path(blob_id: str, claim: str) -> str:
    return f"{blob_id}/{_CLAIM}{claim}"


def context_of(blob_id: str, part: int | str) -> str:
    """What a block or the manifest is bound to when it is encrypted."""
    return f"blob {blob_id} {part}"


def count_by_key(store: Store) -> Counter[str]:
    """How many blobs need each encryption key, by its id. This lists the whole store."""
    found = (path.partition("/") for path in store.paths())
    return Counter(name[5:] for folder, _, name in found if ID.fullmatch(folder) and name.startswith("data"))


def add_claim(store: Store, blob_id: str, claim: str) -> None:
    """An id that names no blob gets none."""
    if manifest_path(blob_id) in store.paths(blob_id):
        store.put(claim_path(blob_id, claim), b"")


def remove_claim(store: Store, blob_id: str, claim: str, is_wanted: Callable[[], bool] = lambda: False) -> None:
    """Delete the blob too, unless it has another claim or `is_wanted` at the last moment. A repeat finishes the job."""
    store.delete([claim_path(blob_id, claim)])
    paths = sorted(store.paths(blob_id), reverse=True)  # the manifest first
    if not any(path.startswith(claim_path(blob_id, "")) for path in paths) and not is_wanted():
        store.delete(paths)
