"""Keys the digests by which runs meet: the address and id of a signal, and the value that a limit counts by.

All processes must derive the same name from one value, whichever key each writes with. So these digests are keyed with
the cluster's *digest key*, which never changes. Redis holds it encrypted under each key that a process has brought.

It is made once every live coordinator and worker can read it. The digests that are in use until then are noted, and
stay plain, so that no receive misses its signal and no limit is counted twice.
"""

from __future__ import annotations

import hmac
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from wavegraph.model.limits import Quota
from wavegraph.store.database import Database
from wavegraph.store.members import Members
from wavegraph.values import encryption
from wavegraph.values.encryption import MissingKey, decrypt, encrypt

_READY = "ready"
_CONTEXT = "digest key"
_WHAT = "the cluster's index of signals and limits"
_AT_A_TIME = 1_000
_DIGEST = re.compile(r":([0-9a-f]{32})\b")


class SharedDigests:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys
        self._is_unkeyed = False

    def stored(self, digests: Collection[str], ids: Collection[str] = ()) -> dict[str, str]:
        """The stored form of each digest. `ids` are never noted as plain, because their reader tries both forms."""
        plain = {each: each for each in (*digests, *ids)}
        if not (plain and encryption.key_ids()):
            return plain
        while True:
            secret, is_plain = self._read([*plain])
            if secret:
                return plain | {each: _keyed(secret, each) for each in plain if not is_plain[each]}
            if not self._begin() and self._keep(digests):
                return plain

    def stored_quota(self, quota: Quota) -> Quota:
        """For a call inside a node. Nobody reads its label, which shows the value."""
        return stored_quota(replace(quota, label=""), self.stored(per_digests([quota])), encryption.NO_KEY)

    def prepare(self) -> None:
        """Make the digest key if it is time to, and store it under each key that this process has."""
        if encryption.key_ids() and not self._read([])[0]:
            self._begin()

    def check(self) -> None:
        """Raise if the cluster has a digest key that this process cannot read."""
        self._read([], shares=False)

    def share(self) -> None:
        """If this process can read the digest key, store it under each key that the process has."""
        if not set(self.key_ids()).isdisjoint(encryption.key_ids()):
            self._read([])

    def key_ids(self) -> list[str]:
        """The keys under which the digest key is stored. Any one of them reads it."""
        return sorted(set(self._database.command("HKEYS", self._keys.digest_key())) - {_READY})

    def require_key(self) -> None:
        """In a process with no key, raise `MissingKey` if the cluster has a digest key.

        A coordinator has to ask only once, because none is made while it is alive.
        """
        if not (self._is_unkeyed or encryption.key_ids()):
            if key_ids := self.key_ids():
                raise MissingKey(_WHAT, key_ids[0])
            self._is_unkeyed = True

    def _read(self, digests: list[str], *, shares: bool = True) -> tuple[str | None, dict[str, bool]]:
        """The digest key if it is ready, and whether each digest stays plain. No digest is noted once it is ready."""
        key = self._keys.digest_key()
        reads = [("HGETALL", key), ("SMISMEMBER", self._keys.plain_digests(), "", *digests)]
        fields, (_, *is_plain) = self._database.pipeline(reads)
        is_ready = fields.pop(_READY, False)
        own = [key_id for key_id in encryption.key_ids() if key_id in fields]
        if fields and not own:
            raise MissingKey(_WHAT, min(fields))
        if not is_ready:
            return None, {}
        secret = decrypt(fields[own[0]] if own else "", _CONTEXT, _WHAT, required=True)
        for key_id in set(encryption.key_ids()) - {*own} if shares else ():
            self._database.command("HSETNX", key, key_id, encrypt(secret, _CONTEXT, key_id))
        return secret, dict(zip(digests, is_plain, strict=True))

    def _begin(self) -> bool:
        """Make the digest key, unless this process writes with no key or a live one could not read it."""
        key_ids, alive = set(encryption.key_ids()), Members(self._database).alive()
        if not encryption.current_key_id() or any(key_ids.isdisjoint(each.keys) for each in alive):
            return False
        secret = encryption.keyed(_CONTEXT)  # If a failover loses it, the same one is made again.
        wrapped = {key_id: encrypt(secret, _CONTEXT, key_id) for key_id in sorted(key_ids)}
        self._keep([], wrapped)  # From here on, a client with no key sends no signal that the scan could miss.
        in_use = self._in_use()
        while (batch := [*islice(in_use, _AT_A_TIME)]) and self._keep(batch):
            pass
        self._keep([], wrapped, is_last=True)
        return True

    def _keep(self, digests: Collection[str], wrapped: Mapping[str, str] | None = None, is_last: bool = False) -> bool:
        return bool(self._database.script("keep_digests", digests=digests, wrapped=wrapped or {}, is_last=is_last))

    def _in_use(self) -> Iterator[str]:
        """The addresses of signals and receives, and the digests in the quotas of permits and of tasks."""
        database, keys = self._database, self._keys
        named = (keys.receives(""), keys.limit_waiting(""), keys.limit_acquired(""), keys.limit_window(""))
        for key in database.scan(f"{keys.prefix}:*"):
            if key.startswith(named):
                yield from _DIGEST.findall(key)
            elif key.startswith(keys.signal("")) and not key.startswith(keys.signal_id("")):
                yield from filter(None, database.pipeline([("HGET", key, "address")], despite_damage=True))
            elif key.endswith(keys.task_states("").rpartition(":")[2]):
                [states] = database.pipeline([("HVALS", key)], despite_damage=True)
                yield from {found for state in states or () for found in _DIGEST.findall(state)}


def per_digests(quotas: Iterable[Quota | None]) -> set[str]:
    """The digests in the keys of those quotas that have a `per`."""
    return {found for quota in quotas if quota for found in quota.key.split(":")[1:]}


def stored_quota(quota: Quota, digests: Mapping[str, str], key_id: str) -> Quota:
    """`digests` is what `SharedDigests.stored` gave. The label is encrypted, because it shows the value."""
    name, _, found = quota.key.partition(":")
    if not found:
        return quota
    key = f"{name}:{digests[found]}"
    return replace(quota, key=key, label=encrypt(quota.label, f"limit {key}", key_id))


def with_plain_label(quota: Quota) -> Quota:
    return replace(quota, label=decrypt(quota.label, f"limit {quota.key}", "a task's limit"))


def _keyed(secret: str, digest: str) -> str:
    return hmac.digest(secret.encode(), digest.encode(), "sha256").hex()[:32]
