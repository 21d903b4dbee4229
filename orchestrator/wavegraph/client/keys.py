"""Says which encryption keys a cluster still needs, and whether its processes agree on them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from wavegraph.blobs.layout import count_by_key
from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import ConfigurationError, DamagedRecord
from wavegraph.model.text import listing
from wavegraph.store.health import Check
from wavegraph.store.members import Member
from wavegraph.store.rotation import Rotation, Use
from wavegraph.store.shared_digests import SharedDigests
from wavegraph.values import encryption
from wavegraph.values.encryption import NO_KEY, VARIABLE


@dataclass(frozen=True)
class KeyUse:
    id: str
    is_held: bool
    """This process has the key."""
    writers: list[str]
    """The live processes that write with it."""
    needed_by: dict[str, int]
    """How many stored things of each kind need it."""
    can_be_dropped: bool


def key_uses(cluster: ClusterStore) -> list[KeyUse]:
    """This process's keys in order, and then the others that are in use. It reads something of every run."""
    digests, writers = SharedDigests(cluster.database), defaultdict[str, list[str]](list)
    writers[encryption.current_key_id()].append("this one")
    for member in cluster.members.alive():  # Before the scan, since a writer may add to what has been scanned.
        writers[_writes_with(member)].append(member.id)
    digests.share()
    needs = defaultdict[str, Counter[str]](Counter)
    archived = _archived(cluster)  # It is read twice, since runs move both ways while Redis is scanned.
    for noun, key_ids in _stored(cluster):
        for key_id in key_ids:
            needs[key_id][noun] += 1
    for key_id, runs in (archived | _archived(cluster)).items():
        needs[key_id]["archived run"] = runs
    for key_id, blobs in _blobs(cluster).items():
        needs[key_id]["blob"] = blobs
    if (readers := digests.key_ids()) and writers.keys().isdisjoint(readers):
        needs[readers[0]]["index of signals and limits"] = 1
    held = encryption.key_ids()
    return [
        KeyUse(each, each in held, writers[each], dict(needs[each]), not (writers[each] or needs[each]))
        for each in dict.fromkeys([*held, *sorted({*writers, *needs} - {NO_KEY})])
    ]


def reencrypt(cluster: ClusterStore) -> int:
    """Put what has no retention time under this process's first key. Returns how many texts that changed."""
    if not (key_id := encryption.current_key_id()):
        raise ConfigurationError(f"there is no key to encrypt with. Put one first in {VARIABLE}.")
    if lacking := [member.id for member in cluster.members.alive() if key_id not in member.keys]:
        raise ConfigurationError(f"nothing was changed, because the key {key_id} is missing from {listing(lacking)}")
    return Rotation(cluster.database).reencrypt()


def checks(cluster: ClusterStore) -> Iterator[Check]:
    """For `doctor`. A cluster with no key anywhere has none."""
    alive = cluster.members.alive()
    held = {"this process": encryption.key_ids()} | {member.id: member.keys for member in alive}
    written = {encryption.current_key_id(), *map(_writes_with, alive)}
    problems = []
    for key_id in sorted(written - {NO_KEY}):
        if lacking := [name for name, key_ids in held.items() if key_id not in key_ids]:
            problems.append(f"The key {key_id} is written with, and is missing from {listing(lacking)}.")
    digests = SharedDigests(cluster.database)
    try:
        digests.check()
    except DamagedRecord as error:
        problems.append(f"{str(error)[0].upper()}{str(error)[1:]}.")
    if problems:
        yield Check("encryption", "problem", " ".join(problems), f"Give every process the same {VARIABLE}.")
    elif len(written) > 1:
        text = f"Processes write with different keys: {listing(sorted(each or 'none' for each in written))}."
        yield Check("encryption", "warning", text, f"Finish the change of {VARIABLE}.")
    elif written != {NO_KEY}:
        yield Check("encryption", "ok", f"Every live process writes with the key {min(written)}.")


def _stored(cluster: ClusterStore) -> Iterator[Use]:
    yield from Rotation(cluster.database).uses()


def _archived(cluster: ClusterStore) -> Counter[str]:
    cluster.database.refuse_without_archive("archived runs may need a key")
    return cluster.database.archive.key_uses() if cluster.database.archive else Counter()


def _blobs(cluster: ClusterStore) -> Counter[str]:
    """The whole store counts, since it may have blobs that Redis does not know."""
    if cluster.settings.blobs:
        return count_by_key(cluster.blobs.store)
    if cluster.blob_index.is_empty():
        return Counter()
    raise ConfigurationError("this cluster has blobs, which may need a key. Set WAVEGRAPH_BLOBS.")


def _writes_with(member: Member) -> str:
    return member.keys[0] if member.keys else NO_KEY
