"""Signals that are sent to a key, and the receives that wait for them. `lua/lib/signals.lua` says how they meet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from uuid import uuid4

from wavegraph.model.commands import Command, ListReceive, SettleOffer, UnlistReceive
from wavegraph.model.signals import MOST_UNRECEIVED, SENT_SIGNAL, SentSignal
from wavegraph.model.state import Ref
from wavegraph.store.database import Database
from wavegraph.values.blobs import blobs_in


def receive_changes(commands: Iterable[Command]) -> list[dict[str, object]]:
    """One step's changes to the index, in order, as `commit.lua` takes them."""
    return [asdict(each) for each in commands if isinstance(each, ListReceive | UnlistReceive | SettleOffer)]


class Signals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def send(self, signal: SentSignal, values: Mapping[Ref, str], keep: float) -> bool:
        """Returns False if too many signals are kept for that name and key. A repeat is accepted, and adds nothing."""
        token = uuid4().hex
        reply = self._database.script(
            "send_signal",
            token=token,
            identity=signal.identity or token,
            address=signal.address,
            signal=SENT_SIGNAL.dump(signal),
            values=values,
            blobs=blobs_in(signal.value, *values.values()),
            keep=keep,
            most_kept=MOST_UNRECEIVED,
        )
        return bool(reply == "accepted")

    def next_receiver(self, signal: SentSignal) -> tuple[str, str] | None:
        """The uid and the wait that would be offered this signal now, if it is sure to be neither late nor a repeat."""
        keys = self._database.keys
        is_unsure, oldest = self._database.pipeline(
            [
                ("EXISTS", keys.kept_signals(signal.address), keys.signal_id(signal.identity or "")),
                ("ZRANGE", keys.receives(signal.address), 0, 0),
            ]
        )
        if is_unsure or not oldest:
            return None
        uid, wait = oldest[0].split(" ", 1)
        return uid, wait

    def match(self, address: str) -> None:
        self._database.script("match_signals", address=address)
