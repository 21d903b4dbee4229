"""The index of who refers to each blob. The bytes are in the blob store, and never in Redis.

A *holder* is whatever refers to blobs: a run, a series, a schedule, a kept signal, a cache entry or an archived run.
The script that stores a reference also holds the blob, with `lua/lib/blobs.lua`. Redis may have only ciphertext, so
the caller finds the ids with `values.blobs.blobs_in`, and passes them beside the text.

A *claim* is an empty object beside a blob, which says that one cluster needs it. A cluster deletes only the claims that
this index names, and a blob goes with its last claim. So a cluster never deletes what another one needs, nor what it
needed itself before its Redis was emptied.
"""

from __future__ import annotations

from typing import NamedTuple
from uuid import uuid4

from wavegraph.store.database import Database

KEEP_SECONDS = 86_400
"""For how long a blob stays that nothing has referred to yet."""

GRACE_SECONDS = 10
"""For how long a blob outlives its last holder. Whoever has just read a reference can store it elsewhere meanwhile."""

_SECONDS_ALONE = 5
_BLOBS_AT_A_TIME = 100


class DueBlob(NamedTuple):
    id: str
    claim: str
    is_held: bool
    """Its claim is to be written. Otherwise it is to be deleted."""


class BlobIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def register(self, blob_id: str, claim: str, keep: float = KEEP_SECONDS) -> None:
        self._database.script(
            "register_blob", id=blob_id, claim=claim, keep=keep, plain_client=self._database.plain_client()
        )

    def held_by(self, holder: str) -> set[str]:
        database, key = self._database, self._keys.held_blobs(holder)
        return database.call(lambda: set(database.redis.sscan_iter(key, count=1_000)))

    def is_held(self, blob_id: str) -> bool:
        return bool(self._database.command("HEXISTS", self._keys.blob_holders(), blob_id))

    def is_empty(self) -> bool:
        return not self._database.command("EXISTS", self._keys.blob_claims())

    def overdue(self, seconds: float) -> int:
        """How many blobs and released holders have been waiting that long for a collector."""
        keys, before = self._keys, self._database.now() - seconds
        indexes = (keys.blobs_due(), keys.expiring_holders())
        return sum(self._database.pipeline(("ZCOUNT", index, "-inf", before) for index in indexes))

    def refers_to(self, holder: str, blob_id: str) -> bool:
        return bool(self._database.command("SISMEMBER", self._keys.held_blobs(holder), blob_id))

    def take(self) -> tuple[list[DueBlob], bool]:
        """Some blobs that the collector has to look at, and whether more are due. Each comes again until `settle`."""
        has_more, taken = self._database.script(
            "take_blobs",
            grace=GRACE_SECONDS,
            seconds_alone=_SECONDS_ALONE,
            most=_BLOBS_AT_A_TIME,
            new_claim=uuid4().hex,
        )
        return [DueBlob(blob_id, claim, bool(is_held)) for blob_id, claim, is_held in taken], bool(has_more)

    def settle(self, blob: DueBlob) -> None:
        self._database.script("settle_blob", id=blob.id, claim=blob.claim, is_claimed=blob.is_held)
