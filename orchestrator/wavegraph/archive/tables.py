"""Reads and writes of single runs, and of their graphs, within one transaction."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from wavegraph.archive.finding import Search
from wavegraph.archive.rows import Contents, Head, Moment, NewRow, Override
from wavegraph.archive.schema import blobs, carried, contents, counts, graphs, labels, runs, topologies

_COUNTED_BY = ("graph", "status", "key_ids")


class Tables:
    def __init__(self, connection: Connection, identity: str) -> None:
        self._connection = connection
        self._execute = connection.execute
        self.identity = identity

    def at(self, moment: Moment) -> Search:
        return Search(self._connection, moment)

    def heads(self, uids: Collection[str]) -> list[Head]:
        return self._heads(runs.c.uid.in_(uids))

    def with_id(self, run_id: str) -> list[Head]:
        """Newest first. There are several only if the id was used again while Redis did not remember it."""
        return [head for head in self._heads(runs.c.id == run_id) if head.fields["id"] == run_id]

    def called_by(self, uid: str) -> list[Head]:
        return self._heads(runs.c.caller == uid)

    def newest(self, before: int | None, most: int, series: str | None = None) -> list[Head]:
        conditions = [] if before is None else [runs.c.number < before]
        return self._heads(*conditions, *([] if series is None else [runs.c.series == series]), most=most)

    def expired(self, graph: str, ended: tuple[float, float], most: int) -> list[Head]:
        """Those that ended between two times. A called child is kept for as long as its parent."""
        conditions = runs.c.graph == graph, runs.c.ended_at.between(*ended), runs.c.caller.is_(None)
        oldest = sql.select(runs.c.uid).where(*conditions).order_by(runs.c.ended_at).limit(most)
        return self.heads(self._execute(oldest).scalars().all())

    def last_number(self) -> int:
        return int(self._execute(sql.select(sql.func.max(runs.c.number))).scalar() or 0)

    def key_uses(self) -> Counter[str]:
        """How many runs need each encryption key."""
        uses = Counter[str]()
        for key_ids, number in self._execute(sql.select(counts.c.key_ids, counts.c.runs)):
            uses.update(dict.fromkeys(key_ids.split(), number))
        return uses

    def contents(self, head: Head) -> Contents | None:
        """`None` if that copy has been replaced or deleted. The values that were carried to it are among its own."""
        query = sql.select(contents.c.packed).join(runs, runs.c.uid == contents.c.uid)
        packed = self._execute(query.where(runs.c.uid == head.uid, runs.c.stamp == head.stamp)).scalar()
        if packed is None:
            return None
        found = Contents.unpack(packed)
        if store := head.fields.get("store"):
            for ref, text in self._execute(sql.select(carried.c.ref, carried.c.text).where(carried.c.store == store)):
                found.hashes["values"].setdefault(ref, text.decode())
                found.size += len(text)
        return found

    def put(self, new: Sequence[NewRow], time: float) -> None:
        """Store runs, in place of any earlier copies. Such a run keeps the time at which it was first archived."""
        uids = [each.head.uid for each in new]
        earlier = self._pairs(sql.select(runs.c.uid, runs.c.archived_at).where(runs.c.uid.in_(uids)))
        self._delete(earlier)
        callers = {each.head.uid: each.head.fields.get("caller", "").partition(" ")[0] for each in new}
        parents = {head.uid for head in self.heads({*filter(None, callers.values())})} if any(callers.values()) else ()
        rows = [
            _columns(each) | {"archived_at": earlier.get(uid, time), "caller": caller if caller in parents else None}
            for each, (uid, caller) in zip(new, callers.items(), strict=True)
        ]
        self._insert(runs, rows)
        self._insert(contents, [{"uid": each.head.uid, "packed": each.packed} for each in new])
        named = ((each.head.uid, at, *label) for each in new for at, label in enumerate(each.labels.items()))
        self._insert(labels, [dict(zip(labels.c.keys(), row, strict=True)) for row in named])
        held = ((each.head.uid, *blob) for each in new for blob in each.blobs.items())
        self._insert(blobs, [{"uid": uid, "blob": blob, "claim": claim} for uid, blob, claim in held])
        self._count((tuple(row[name] for name in _COUNTED_BY) for row in rows), 1)

    def remove(self, uids: Collection[str]) -> None:
        """Delete runs, and the carried values that only they had. Their called children are no longer kept for them."""
        if not uids:
            return
        stores = self._delete(uids)
        self._execute(runs.update().where(runs.c.caller.in_(uids)).values(caller=None))
        for store in stores:
            if not self._execute(sql.select(runs.c.uid).where(runs.c.store == store).limit(1)).first():
                self._execute(carried.delete().where(carried.c.store == store))

    def blobs(self, uid: str) -> dict[str, str]:
        return self._pairs(sql.select(blobs.c.blob, blobs.c.claim).where(blobs.c.uid == uid))

    def referring_to(self, blob_id: str) -> list[Head]:
        return self._heads(runs.c.uid.in_(sql.select(blobs.c.uid).where(blobs.c.blob == blob_id)))

    def carried_refs(self, store: str) -> set[str]:
        return set(self._execute(sql.select(carried.c.ref).where(carried.c.store == store)).scalars())

    def add_carried(self, store: str, values: Mapping[str, str]) -> None:
        self._insert(carried, [{"store": store, "ref": ref, "text": text.encode()} for ref, text in values.items()])

    def topology(self, version: str) -> str | None:
        return self._execute(sql.select(topologies.c.topology).where(topologies.c.version == version)).scalar()

    def put_topology(self, version: str, text: str) -> None:
        if self.topology(version) != text:
            self._execute(topologies.delete().where(topologies.c.version == version))
            self._insert(topologies, [{"version": version, "topology": text}])

    def graphs(self) -> dict[str, str]:
        """The version that each graph with archived runs had when it was last seen in Redis."""
        has_runs = graphs.c.graph.in_(sql.select(counts.c.graph))
        return self._pairs(sql.select(graphs.c.graph, graphs.c.version).where(has_runs))

    def put_graph(self, graph: str, version: str) -> None:
        if not self._execute(graphs.update().filter_by(graph=graph).values(version=version)).rowcount:
            self._insert(graphs, [{"graph": graph, "version": version}])

    def overrides(self) -> dict[str, Override]:
        found = self._execute(sql.select(graphs.c.graph, graphs.c.retention, graphs.c.retention_removed_at))
        return {graph: Override(seconds, removed_at) for graph, seconds, removed_at in found}

    def put_override(self, graph: str, override: Override) -> None:
        values = {"retention": override.seconds, "retention_removed_at": override.removed_at}
        self._execute(graphs.update().filter_by(graph=graph).values(values))

    def _heads(self, *conditions: ColumnElement[bool], most: int | None = None) -> list[Head]:
        query = sql.select(runs.c.uid, runs.c.head, runs.c.events, runs.c.stamp, runs.c.caller).where(*conditions)
        heads = []
        for uid, text, events, stamp, caller in self._execute(query.order_by(runs.c.number.desc()).limit(most)):
            heads.append(Head(uid, json.loads(text), events, stamp))
            if caller is None:
                heads[-1].fields.pop("caller", None)
        return heads

    def _delete(self, uids: Collection[str]) -> set[str]:
        """Returns the stores that the runs had."""
        if not uids:
            return set()
        found = self._execute(sql.select(runs.c.store, *runs.c[_COUNTED_BY]).where(runs.c.uid.in_(uids))).all()
        for table in (runs, contents, labels, blobs):
            self._execute(table.delete().where(table.c.uid.in_(uids)))
        self._count((tuple(kind) for _, *kind in found), -1)
        return {store for store, *_ in found if store}

    def _count(self, kinds: Iterable[tuple[object, ...]], sign: int) -> None:
        for kind, number in Counter(kinds).items():
            row = dict(zip(_COUNTED_BY, kind, strict=True))
            if not self._execute(counts.update().filter_by(**row).values(runs=counts.c.runs + sign * number)).rowcount:
                self._insert(counts, [row | {"runs": sign * number}])
        if sign < 0:
            self._execute(counts.delete().where(counts.c.runs <= 0))

    def _insert(self, table: sql.Table, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._execute(table.insert(), rows)

    def _pairs(self, query: sql.Select[Any, Any]) -> dict[Any, Any]:
        return {key: value for key, value in self._execute(query)}  # noqa: C416 (`dict` takes a result for a mapping)


def _columns(new: NewRow) -> dict[str, Any]:
    head, fields = new.head, new.head.fields
    return {
        **{name: fields.get(name) for name in ("id", "graph", "version", "status", "parent", "series", "store")},
        **dict(zip(("failure", "failed_node", "error_type"), new.failure or (None, None, None), strict=True)),
        "uid": head.uid,
        "number": int(fields["number"]),
        "created_at": float(fields["created"]),
        "ended_at": float(fields["changed"]),
        "events": head.events,
        "key_ids": " ".join(sorted(new.key_ids)),
        "stamp": head.stamp,
        "head": json.dumps(fields).encode(),
    }
