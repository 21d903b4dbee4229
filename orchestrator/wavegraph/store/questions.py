"""The questions that still accept an answer. A record learns that one has closed only at its next step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress

from wavegraph.model.filters import RunFilter
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import ENDED
from wavegraph.store.ciphers import RunCipher
from wavegraph.store.database import Database, member
from wavegraph.store.labels import label_digests
from wavegraph.store.records import StoredRows, check_run_format
from wavegraph.values.encryption import skipping_damage
from wavegraph.values.record import Record
from wavegraph.values.views import interrupt_of

_AT_A_TIME = 1_000


class Questions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def unanswered(self, uid: str, questions: Sequence[str]) -> list[str]:
        members = [member(uid, question) for question in questions]
        positions = self._database.command("ZMSCORE", self._database.keys.questions(), *members) if members else []
        return [question for question, position in zip(questions, positions, strict=True) if position is not None]

    def page(self, wanted: RunFilter, limit: int, after: int | None) -> tuple[list[Interrupt], int | None, int]:
        """One page of the open questions of the runs that have the filter's graphs and labels, oldest first.

        It also gives where the next page starts, and how many questions all pages have.
        """
        if wanted.graphs is not None or wanted.labels:
            return self._page_of_some(wanted, limit, after)
        database = self._database
        found = database.call(
            lambda: database.redis.zrangebyscore(
                database.keys.questions(), f"({after or 0}", "+inf", 0, limit + 1, withscores=True
            )
        )
        interrupts = self._interrupts([entry.split(" ", 1) for entry, _ in found[:limit]])
        next_start = int(found[limit - 1][1]) if found[limit:] else None
        return interrupts, next_start, self.count() if after or next_start else len(interrupts)

    def count(self) -> int:
        return int(self._database.command("ZCARD", self._database.keys.questions()))

    def _page_of_some(
        self, wanted: RunFilter, limit: int, after: int | None
    ) -> tuple[list[Interrupt], int | None, int]:
        """No index has these, so it examines every open question."""
        database, keys, last = self._database, self._database.keys, 0
        ours: list[tuple[list[str], int]] = []
        while found := database.call(
            partial(database.redis.zrangebyscore, keys.questions(), f"({last}", "+inf", 0, _AT_A_TIME, withscores=True)
        ):
            asked = [(entry.split(" ", 1), int(position)) for entry, position in found]
            ours += compress(asked, self._matching([uid for (uid, _), _ in asked], wanted))
            last = asked[-1][1]
        rest = [(entry, position) for entry, position in ours if position > (after or 0)]
        interrupts = self._interrupts([entry for entry, _ in rest[:limit]])
        return interrupts, rest[limit - 1][1] if rest[limit:] else None, len(ours)

    def _matching(self, uids: list[str], wanted: RunFilter) -> Iterator[bool]:
        keys = self._database.keys
        any_of = [keys.index("", graph) for graph in ([""] if wanted.graphs is None else wanted.graphs)]
        all_of = map(keys.labelled, label_digests(wanted.labels))
        scores = self._database.pipeline(("ZMSCORE", index, *uids) for index in [*any_of, *all_of])
        for of_run in zip(*scores, strict=True):
            yield any(of_run[: len(any_of)]) and all(of_run[len(any_of) :])

    def _interrupts(self, asked: list[list[str]]) -> list[Interrupt]:
        fields = ("format", "features", "status", "cancelling", "run/")
        reads = (("HMGET", self._database.keys.run(uid), *fields, f"question/{each}") for uid, each in asked)
        interrupts = []
        for (uid, question), reply in zip(asked, self._database.pipeline(reads, despite_damage=True), strict=True):
            found, features, status, is_cancelling, run, row = reply or [None] * 6
            if status in (None, *ENDED) or is_cancelling:
                continue
            with skipping_damage():  # One damaged run must not hide the questions of the others.
                check_run_format(found, features)
                stored = {name: text for name, text in [("run/", run), (f"question/{question}", row)] if text}
                rows = RunCipher.with_features(uid, features).decrypt_rows(stored)
                record = Record(rows, source=StoredRows(self._database, uid, None))
                interrupts.append(interrupt_of(record, question))
        return interrupts
