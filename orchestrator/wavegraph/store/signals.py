"""Signals that are sent to a key, and the receives that wait for them. `lua/lib/signals.lua` says how they meet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from uuid import uuid4

from wavegraph.model.commands import Command, ListReceive, SettleOffer, UnlistReceive
from wavegraph.model.signals import MOST_UNRECEIVED, SENT_SIGNAL, SentSignal
from wavegraph.model.state import Ref
from wavegraph.store.ciphers import enclosed, encrypt_values
from wavegraph.store.database import Database
from wavegraph.store.shared_digests import SharedDigests
from wavegraph.values import encryption
from wavegraph.values.blobs import blobs_in


def addresses_in(commands: Iterable[Command]) -> set[str]:
    return {address for each in commands if isinstance(each, ListReceive | UnlistReceive) for address in each.addresses}


def receive_changes(commands: Iterable[Command], stored: Mapping[str, str]) -> list[dict[str, object]]:
    """One step's changes to the index, in order, as `commit.lua` takes them. `stored` maps the addresses."""
    changes = [asdict(each) for each in commands if isinstance(each, ListReceive | UnlistReceive | SettleOffer)]
    for change in changes:
        if "addresses" in change:
            change["addresses"] = [stored[address] for address in change["addresses"]]
    return changes


class Signals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def send(self, signal: SentSignal, values: Mapping[Ref, str], keep: float) -> bool:
        """Returns False if too many signals are kept for that name and key. A repeat is accepted, and adds nothing."""
        token, key_id = uuid4().hex, encryption.current_key_id()
        address, identity = self._stored(signal)
        reply = self._database.script(
            "send_signal",
            token=token,
            identity=identity or token,
            plain_identity=signal.identity or token,
            has_key=bool(encryption.key_ids()),
            address=address,
            signal=enclosed(SENT_SIGNAL.dump(signal), f"signal {token}", key_id),
            values=encrypt_values(values, key_id),
            blobs=blobs_in(signal.value, *values.values()),
            keep=keep,
            most_kept=MOST_UNRECEIVED,
            plain_client=self._database.plain_client(),
        )
        if reply == "keyed":
            SharedDigests(self._database).require_key()
        return bool(reply == "accepted")

    def next_receiver(self, signal: SentSignal) -> tuple[str, str] | None:
        """The uid and the wait that would be offered this signal now, if it is sure to be neither late nor a repeat."""
        keys, (address, identity) = self._database.keys, self._stored(signal)
        is_unsure, oldest = self._database.pipeline(
            [
                ("EXISTS", keys.kept_signals(address), keys.signal_id(identity), keys.signal_id(signal.identity or "")),
                ("ZRANGE", keys.receives(address), 0, 0),
            ]
        )
        if is_unsure or not oldest:
            return None
        uid, wait = oldest[0].split(" ", 1)
        return uid, wait

    def match(self, address: str) -> None:
        self._database.script("match_signals", address=address)

    def _stored(self, signal: SentSignal) -> tuple[str, str]:
        """The stored form of its address, and of its identity, which is empty if it has none."""
        stored = SharedDigests(self._database).stored([signal.address], [signal.identity] if signal.identity else [])
        return stored[signal.address], stored.get(signal.identity or "", "")
