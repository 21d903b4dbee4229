"""Finds what in Redis still needs each encryption key, and re-encrypts the things that would never go by themselves."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias, get_args

from wavegraph.model.outbox import SPANS
from wavegraph.model.requests import AuditAction
from wavegraph.store.ciphers import keys_among
from wavegraph.store.database import Database
from wavegraph.store.members import Members
from wavegraph.values.encryption import key_ids_in, reencrypt

Use: TypeAlias = tuple[str, set[str]]
"""One stored thing: what it is, and the ids of the keys that it needs."""

_AT_A_TIME = 200


class _Lasting(NamedTuple):
    """A text that has no retention time."""

    noun: str
    key: str
    field: str | None
    text: str
    context: str


class Rotation:
    def __init__(self, database: Database) -> None:
        self._database = database.direct
        self._keys = database.keys

    def uses(self) -> Iterator[Use]:
        """Signals and series hand their ciphertexts to runs. So runs come last, and what moves meanwhile is seen."""
        database, keys = self._database, self._keys
        for noun, pattern, field in [("signal", keys.signal("*"), "signal"), ("series", keys.series("*"), "carried")]:
            for batch in _batches(database.scan(pattern)):
                texts = database.pipeline((("HGET", key, field) for key in batch), despite_damage=True)
                yield from ((noun, key_ids_in(text)) for text in texts if text)
        yield from ((each.noun, key_ids_in(each.text)) for each in self._lasting())
        yield from self._declarations()
        yield from self._spans()
        yield from self._runs()

    def reencrypt(self) -> int:
        """Put schedules, bulk actions, pauses and the audit log under the current key. Returns how many texts moved."""
        moved = 0
        for _, key, field, text, context in self._lasting():
            if (new := reencrypt(text, context, f"a text in {key}")) != text:
                moved += self._database.script("reencrypt", key=key, field=field, old=text, new=new)
        return moved

    def _lasting(self) -> Iterator[_Lasting]:
        database, keys = self._database, self._keys
        for key in database.scan(keys.schedule("*")):
            if row := database.command("HGET", key, "row"):
                yield _Lasting("schedule", key, "row", row, f"schedule {key.removeprefix(keys.schedule(''))}")
        for action in database.command("LRANGE", keys.bulk_actions(), 0, -1):
            request, problems = database.command("HMGET", key := keys.bulk_action(action), "request", "problems")
            yield _Lasting("bulk action", key, "request", request or "", f"bulk {action}")
            yield _Lasting("bulk action's problem", key, "problems", problems or "", f"bulk {action} problem")
        for graph, pause in database.command("HGETALL", keys.paused()).items():
            yield _Lasting("pause", keys.paused(), graph, pause, _audit_context(pause.partition(" ")[2]))
        for key in map(keys.audit, get_args(AuditAction)):
            for entry in database.command("ZRANGE", key, 0, -1):
                yield _Lasting("audit record", key, None, entry, _audit_context(entry))

    def _declarations(self) -> Iterator[Use]:
        """Only those of live workers are ever read."""
        for each in {each for member in Members(self._database).alive() for each in member.declarations.values()}:
            yield "declaration", key_ids_in(self._database.command("HGET", self._keys.declarations(), each) or "")

    def _spans(self) -> Iterator[Use]:
        after = "-"
        while page := self._database.command("XRANGE", self._keys.stream(SPANS.name), after, "+", "COUNT", _AT_A_TIME):
            yield from (("unexported trace", key_ids_in(fields.get(SPANS.name, ""))) for _, fields in page)
            after = f"({page[-1][0]}"

    def _runs(self) -> Iterator[Use]:
        """A commit moves a fact's key into the run's features, so the inbox is read first."""
        database, keys, after = self._database, self._keys, "-inf"
        page_of = ("BYSCORE", "LIMIT", 0, _AT_A_TIME, "WITHSCORES")
        while page := database.command("ZRANGE", keys.index("", ""), after, "+inf", *page_of):
            reads: list[tuple[object, ...]] = []
            for uid in page[::2]:
                reads += [("LRANGE", keys.inbox(uid), 0, -1), ("HMGET", keys.run(uid), "features", "fault", "cause")]
            replies = database.pipeline(reads, despite_damage=True)
            for inbox, fields in zip(replies[::2], replies[1::2], strict=True):
                features, *texts = fields or [None]
                yield "run", key_ids_in(" ".join(filter(None, [*(inbox or ()), *texts]))).union(keys_among(features))
            after = f"({page[-1]}"


def _audit_context(entry: str) -> str:
    return f"audit {json.loads(entry).get('id')}"


def _batches(keys: Iterator[str]) -> Iterator[list[str]]:
    while batch := [*islice(keys, _AT_A_TIME)]:
        yield batch
