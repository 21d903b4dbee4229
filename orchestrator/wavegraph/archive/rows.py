"""What the archive keeps of one run. Every text stays as Redis held it, so what was encrypted there still is."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from wavegraph.exceptions import DamagedRecord


@dataclass
class Head:
    """All that a list of runs shows of one, and all that the rules of the archive look at."""

    uid: str
    fields: dict[str, str]
    """The fields of the run's hash that are not rows of its record."""
    events: int
    stamp: str
    """Differs between any two copies of the run that differ."""


class Failure(NamedTuple):
    group: str
    node: str
    error: str


class NewRow(NamedTuple):
    head: Head
    labels: dict[str, str]
    failure: Failure | None
    blobs: dict[str, str]
    """The blobs that it refers to, and the cluster's claim on each."""
    key_ids: set[str]
    """Of the encryption keys that it needs."""
    packed: bytes
    """What a `Packer` has made of its keys."""


class Override(NamedTuple):
    """The `archive_retention` that a graph last declared, and when a deploy removed that, if one has."""

    seconds: float | None
    removed_at: float | None


class Moment(NamedTuple):
    """Says which rows counted when Redis was read. The runs of the others were in Redis then, or had been deleted."""

    time: float
    unsettled: list[str]


@dataclass
class Contents:
    """A run's keys in Redis, under their names in `store/keys.py`."""

    hashes: dict[str, dict[str, str]] = field(default_factory=lambda: {"run": {}, "values": {}, "parts": {}})
    lists: dict[str, list[str]] = field(default_factory=lambda: {"events": [], "inbox": []})
    requests: set[str] = field(default_factory=set)
    children: dict[str, str] = field(default_factory=dict)
    """Each wait that has started a child, and the child's number."""
    size: int = 0

    @classmethod
    def unpack(cls, packed: bytes) -> Contents:
        contents = cls()
        try:
            for line in zlib.decompress(packed).splitlines():
                contents.size += len(line)
                for name, items in json.loads(line):
                    contents._add(name, items)
        except (zlib.error, ValueError) as error:
            raise DamagedRecord(f"the run's contents in the archive are damaged: {error}") from None
        return contents

    def _add(self, name: str, items: list[str]) -> None:
        if name in self.lists:
            self.lists[name] += items
        elif name == "requests":
            self.requests.update(items)
        else:
            mapping = self.children if name == "children" else self.hashes[name]
            mapping.update(zip(items[::2], items[1::2], strict=True))


class Packer:
    """Compresses the pages that `store/lua/archive_read.lua` returns, one to a line, without parsing them."""

    def __init__(self) -> None:
        self._compressor = zlib.compressobj(level=3)
        self._chunks: list[bytes] = []

    def add(self, page: str) -> None:
        self._chunks.append(self._compressor.compress(page.encode() + b"\n"))

    def finish(self) -> bytes:
        return b"".join([*self._chunks, self._compressor.flush()])
