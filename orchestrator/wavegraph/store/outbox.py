"""The outbox in Redis: one sorted set of messages, by when each is to be delivered. Capped topics are in `streams`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from wavegraph.model.formats import BASE_FORMAT
from wavegraph.model.outbox import ToOutbox, Topic
from wavegraph.store.database import Database
from wavegraph.values.encryption import NO_KEY, encrypt_stamped

REDELIVER_SECONDS = 3
"""A message that was taken this long ago, and has not been acknowledged, is delivered again."""

_MESSAGES_AT_ONCE = 50
_MESSAGES_IN_A_STREAM_ENTRY = 20


class Entry(NamedTuple):
    number: str
    """It keeps equal messages apart."""
    topic: str
    text: str


def entry_text(topic: Topic[Any], messages: list[Any], key_id: str = NO_KEY) -> str:
    """Only a capped topic is encrypted. The others' messages just name what they are about."""
    return encrypt_stamped(
        topic.codec.dump(messages), topic.name, key_id if topic.most_entries else NO_KEY, BASE_FORMAT
    )


def entries_for(commands: Iterable[ToOutbox], key_id: str) -> list[dict[str, object]]:
    """The entries for one step's messages, as `commit.lua` takes them."""
    by_topic: dict[Topic[Any], list[object]] = {}
    for command in commands:
        by_topic.setdefault(command.topic, []).append(command.message)
    entries: list[dict[str, object]] = []
    for topic, messages in by_topic.items():
        cap = {"most_entries": topic.most_entries} if topic.most_entries else {}
        size = _MESSAGES_IN_A_STREAM_ENTRY if cap else 1
        for first in range(0, len(messages), size):
            text = entry_text(topic, messages[first : first + size], key_id)
            entries.append({"topic": topic.name, "text": text, **cap})
    return entries


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self) -> list[Entry]:
        """The entries that have been due for longest. No other coordinator gets them for `REDELIVER_SECONDS`."""
        members = self._database.script("take_outbox", most=_MESSAGES_AT_ONCE, redeliver_seconds=REDELIVER_SECONDS)
        return [Entry(*member) for member in members]

    def acknowledge(self, delivered: Sequence[Entry], untried: Sequence[Entry]) -> None:
        """Remove the delivered entries. The untried ones are the next to be taken."""
        if delivered or untried:
            self._database.script(
                "acknowledge", delivered=[*map(" ".join, delivered)], untried=[*map(" ".join, untried)]
            )
