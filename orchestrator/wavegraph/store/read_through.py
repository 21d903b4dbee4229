"""`ReadThrough`: a `Database` on which an archived run's keys can be read as if they were still in Redis.

So one code reads a run wherever it is, even if it moves between two reads. Only what goes through the indexes of all
runs, such as a list, asks the archive itself. No step of a run gets such a database, so none waits for the archive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from wavegraph.archive.rows import Contents, Head
from wavegraph.store.archived import ArchivedRuns
from wavegraph.store.database import Database


class _Moved(Exception):
    """The run has left the archive since it was found there."""


class _Copy:
    """Answers Redis's read commands from the archive. What a list of runs needs comes from the head alone."""

    def __init__(self, archive: ArchivedRuns, head: Head) -> None:
        self._archive = archive
        self.head = head

    @cached_property
    def contents(self) -> Contents:
        if contents := self._archive.contents(self.head):
            return contents
        raise _Moved

    def hget(self, key: str, name: str) -> str | None:
        is_in_head = key == "run" and "/" not in name
        return (self.head.fields if is_in_head else self.contents.hashes[key]).get(name)

    def hmget(self, key: str, *names: str) -> list[str | None]:
        return [self.hget(key, name) for name in names]

    def hexists(self, key: str, name: str) -> bool:
        return self.hget(key, name) is not None

    def hstrlen(self, key: str, name: str) -> int:
        return len((self.hget(key, name) or "").encode())

    def hscan(self, key: str, *_: object) -> tuple[int, dict[str, str]]:
        return 0, dict(self.contents.hashes[key])

    def exists(self, key: str) -> bool:
        return key == "run"

    def llen(self, key: str) -> int:
        return self.head.events if key == "events" else len(self.contents.lists[key])

    def lrange(self, key: str, first: int, last: int) -> list[str]:
        return self.contents.lists[key][first : last + 1 or None]

    def sismember(self, key: str, operation_id: str) -> bool:
        return operation_id in self.contents.requests

    def zscore(self, key: str, wait: str) -> str | None:
        return self.contents.children.get(wait)

    def zrevrangebyscore(self, key: str, below: str, *words: Any) -> list[str]:
        """As `Runs.children` asks: `(BELOW -inf WITHSCORES LIMIT 0 COUNT`."""
        numbers, highest = self.contents.children, float(below.removeprefix("("))
        found = sorted((each for each in numbers.items() if float(each[1]) < highest), key=lambda each: -float(each[1]))
        return list(chain.from_iterable(found[: words[-1]]))

    def load(self, uid: str, most_rows: int, at_rest_only: bool) -> list[object]:
        """As `lua/load.lua`."""
        fields = self.contents.hashes["run"]
        whole = list(chain.from_iterable(fields.items())) if len(fields) <= most_rows else None
        return [*self.hmget("run", "format", "features", "revision", "status", "fault"), whole]


_READS = frozenset(name.upper() for name in vars(_Copy) if not name.startswith("_")) - {"CONTENTS", "LOAD"}
_KEYS = ("run", "values", "parts", "events", "inbox", "requests", "children")


class ReadThrough(Database):
    archive: ArchivedRuns

    def __init__(self, direct: Database, archive: ArchivedRuns) -> None:
        """It shares the connections of `direct`, which reads Redis alone."""
        self._direct = direct
        self.archive = archive

    def __getattr__(self, name: str) -> Any:
        return getattr(self._direct, name)

    @property
    def direct(self) -> Database:
        return self._direct

    def now(self) -> float:
        return self._direct.now()

    def close(self) -> None:
        self._direct.close()
        self.archive.close()

    def command(self, *words: object) -> Any:
        return self.pipeline([words])[0] if self._target(words) else self._direct.command(*words)

    def pipeline(
        self, commands: Iterable[Sequence[object]], *, atomic: bool = False, despite_damage: bool = False
    ) -> list[Any]:
        batch = list(commands)
        targets = {index: target for index, words in enumerate(batch) if (target := self._target(words))}
        uids = list({uid: None for _, uid in targets.values()})
        # Redis's replies count for a run that was there both before and after them.
        probes = [("HEXISTS", self.keys.run(uid), "status") for uid in uids]
        while True:
            found = self._direct.pipeline([*probes, *batch, *probes], atomic=atomic, despite_damage=despite_damage)
            before, replies, after = found[: len(uids)], found[len(uids) :][: len(batch)], found[-len(uids) :]
            absent = [uid for uid, *seen in zip(uids, before, after, strict=False) if not all(seen)]
            try:
                copies = self._copies(absent)
                for index, (key, uid) in targets.items():
                    if uid in copies:
                        command, _, *arguments = batch[index]
                        replies[index] = getattr(copies[uid], str(command).lower())(key, *arguments)
            except _Moved:
                continue
            return replies

    def script(self, name: str, /, **parameters: Any) -> Any:
        fallback: Callable[[Any, dict[str, Any]], Any] | None = {"load": self._load, "request": self._request}.get(name)
        while True:
            reply = self._direct.script(name, **parameters)
            try:
                return fallback(reply, parameters) if fallback else reply
            except _Moved:
                continue

    def _load(self, reply: Any, parameters: dict[str, Any]) -> Any:
        _, _, revision, status, *_ = reply
        copy = None if revision or status else self._copy(parameters["uid"])
        return copy.load(**parameters) if copy else reply

    def _request(self, reply: str, parameters: dict[str, Any]) -> str:
        """A run that has ended accepts only a retry, so only that brings it back."""
        if reply != "unknown" or not (copy := self._copy(parameters["uid"])):
            return reply
        if parameters["ended_revision"]:
            self.archive.restore(parameters["uid"])
            raise _Moved
        return "accepted" if copy.sismember("requests", parameters["operation"]) else "refused"

    def _copy(self, uid: str) -> _Copy | None:
        return self._copies([uid]).get(uid)

    def _copies(self, uids: list[str]) -> dict[str, _Copy]:
        heads = self.archive.locate(uids) if uids else {}
        if heads is None:
            raise _Moved
        return {uid: _Copy(self.archive, head) for uid, head in heads.items()}

    def _target(self, words: Sequence[object]) -> tuple[str, str] | None:
        """The name of the key that a command reads, and its run's uid, if the archive keeps such a key."""
        if words[0] in _READS:
            for name in _KEYS:
                start, end = getattr(self.keys, name)("\0").split("\0")
                uid = (key := str(words[1])).removeprefix(start).removesuffix(end)
                if key == f"{start}{uid}{end}" and uid.isalnum():
                    return name, uid
        return None


def reading_through(database: Database, archive: ArchivedRuns | None) -> Database:
    return ReadThrough(database, archive) if archive else database
