"""What `doctor` says of the blob store. A cluster that has none gets no check."""

from __future__ import annotations

from collections.abc import Iterator
from uuid import uuid4

from wavegraph.blobs.stores import Store
from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import BlobStoreUnavailable, ConfigurationError
from wavegraph.model.text import listing
from wavegraph.store.health import Check

_OVERDUE_SECONDS = 60
_SAME_EVERYWHERE = "Give every coordinator, worker and service the same WAVEGRAPH_BLOBS."


def checks(cluster: ClusterStore) -> Iterator[Check]:
    members, own = cluster.members.alive(), cluster.settings.blobs
    locations = {member.blobs for member in members} | ({own} if own else set())
    if any(locations) and (lacking := [member.id for member in members if not member.blobs]):
        yield Check("blobs", "warning", f"Without a blob store: {listing(lacking)}.", _SAME_EVERYWHERE)
    if len(named := sorted(filter(None, locations))) > 1:
        yield Check("blobs", "warning", f"Processes name different blob stores: {listing(named)}.", _SAME_EVERYWHERE)
    if own:
        try:
            _probe(cluster.blobs.store)
            yield Check("blobs", "ok", f"The store at {own} can be written, read, listed and deleted from.")
        except (BlobStoreUnavailable, ConfigurationError) as error:
            yield Check("blobs", "problem", f"{error}".rstrip(".") + ".", "Check WAVEGRAPH_BLOBS and its credentials.")
    if named and (overdue := cluster.blob_index.overdue(_OVERDUE_SECONDS)):
        text = f"Coordinators are over a minute behind with blobs: {overdue:,} entries wait."
        yield Check("blobs", "warning", text, "See the coordinators' logs.")


def _probe(store: Store) -> None:
    folder = f"doctor-{uuid4().hex}"
    store.put(path := f"{folder}/probe", b"probe")
    try:
        if [*store.paths(folder)] != [path] or store.get(path) != b"probe":
            raise BlobStoreUnavailable(f"the blob store at {store.shown} does not give back what was just written")
    finally:
        store.delete([path])
