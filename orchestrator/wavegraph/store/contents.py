"""Reads all that a run has stored, at one revision, in pages that do not hold Redis up."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from wavegraph.store.database import Database
from wavegraph.store.parts import Commit
from wavegraph.store.records import Outdated, next_page_size

_FACTS_IN_A_PAGE = 500


@dataclass
class Contents:
    fields: dict[str, str]
    """The run's hash. It is empty if the run is gone."""
    values: dict[str, str]
    inbox: list[str]
    parts: list[Commit]
    """The parts of an unfinished commit that have yet to be applied, in order."""


def read_contents(database: Database, uid: str) -> Contents:
    """If a commit comes between two pages, it starts over, and has coordinators leave the run alone meanwhile."""
    holds = False
    while True:
        try:
            return _Reader(database, uid, holds).read()
        except Outdated:
            holds = True


@dataclass
class _Reader:
    database: Database
    uid: str
    holds: bool

    def read(self) -> Contents:
        keys, uid = self.database.keys, self.uid
        revision = self._page("HGET", keys.run(uid), "revision")
        fields, inbox, parts = self._hash(keys.run(uid)), self._inbox(), self._parts(revision)
        if self._page("HGET", keys.run(uid), "revision") != revision:
            raise Outdated
        self.holds = False  # Values never change, and only go with their run.
        values = self._hash(keys.values(uid))
        if store := fields.get("store"):
            values |= self._hash(keys.carried_values(store))
        return Contents(fields if self.database.command("EXISTS", keys.run(uid)) else {}, values, inbox, parts)

    def _hash(self, key: str) -> dict[str, str]:
        found: dict[str, str] = {}
        cursor, count = 0, 2
        while True:
            cursor, page = self._page("HSCAN", key, cursor, "COUNT", count)
            found |= page
            if not cursor:
                return found
            count = next_page_size(count, page.values())

    def _inbox(self) -> list[str]:
        """It stops at the length that it finds first, because workers may go on adding."""
        key = self.database.keys.inbox(self.uid)
        firsts = range(0, self._page("LLEN", key), _FACTS_IN_A_PAGE)
        return [entry for first in firsts for entry in self._page("LRANGE", key, first, first + _FACTS_IN_A_PAGE - 1)]

    def _parts(self, revision: str | None) -> list[Commit]:
        parts: list[Commit] = []
        while revision and (text := self._page("HGET", self.database.keys.parts(self.uid), revision)):
            parts.append(json.loads(text))
            revision = parts[-1]["revision"]
        return parts

    def _page(self, *words: object) -> Any:
        if self.holds:
            self.database.script("hold", uid=self.uid)
        return self.database.command(*words)
