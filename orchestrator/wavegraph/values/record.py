"""A run's record: tables of rows, read on demand from wherever the driver keeps them."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, Protocol, TypeVar

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.asks import Question
from wavegraph.model.celery_tasks import Watch
from wavegraph.model.codec import Codec, UnknownField
from wavegraph.model.rows import (
    ROOT,
    ForkPoint,
    JournalEntry,
    NodeState,
    Receiver,
    RunRow,
    SavedChild,
    Scope,
    Snapshot,
    UndoEntry,
    Wait,
    Wave,
    Work,
    work_key,
)
from wavegraph.model.signals import SentSignal
from wavegraph.model.state import SEGMENTED, Ref, State, is_stored, public
from wavegraph.model.upgrades import upgrade
from wavegraph.values.encoding import decode_all, dumps
from wavegraph.values.refs import refer
from wavegraph.values.segments import Segments, extend, join, segments_in

R = TypeVar("R")


class Source(Protocol):
    """Where the rows and values are that a record has not read yet."""

    def rows(self, names: Sequence[str]) -> Sequence[str | None]: ...

    def values(self, refs: Sequence[Ref]) -> Sequence[str | None]: ...

    def sizes(self, refs: Sequence[Ref]) -> Sequence[int]: ...


@dataclass(frozen=True, slots=True)
class Changes:
    rows: dict[str, str | None]
    """Row name to JSON, or to `None` for a row that is gone."""
    values: dict[Ref, str]
    new_rows: set[str]
    """The names among `rows` of which the record had no earlier text."""


class Table(Generic[R]):
    """The rows of one kind. A mutable row is changed in place, and the next flush compares each that was read."""

    def __init__(self, kind: str, texts: Mapping[str, str], fetch: Callable[[list[str]], None]) -> None:
        """`texts` are the record's rows by name. `fetch` adds the named rows to them, if they exist."""
        self.kind = kind
        self._codec: Codec[R] = _CODECS[kind]
        self._texts = texts
        self._fetch = fetch
        self._mutable = kind in _MUTABLE
        self._rows: dict[str, R | None] = {}
        self._touched: dict[str, R | None] = {}
        self._unknown: dict[str, list[UnknownField]] = {}
        """What a later release wrote into each row, to be written back with it."""

    def load(self, keys: Iterable[str]) -> None:
        """Read ahead, in one round trip."""
        missing = [key for key in keys if key not in self._rows]
        self._fetch([f"{self.kind}/{key}" for key in missing])
        for key in missing:
            self._rows[key] = self._decode(key)

    def peek(self, key: str) -> R | None:
        """Read a row that the caller will not change."""
        if key not in self._rows:
            self.load([key])
        return self._rows[key]

    def get(self, key: str) -> R | None:
        row = self.peek(key)
        if self._mutable and row is not None:
            self._touched[key] = row
        return row

    def many(self, keys: Iterable[str]) -> list[R]:
        self.load(keys := list(keys))
        return list(map(self.__getitem__, keys))

    def __getitem__(self, key: str) -> R:
        if (row := self.get(key)) is None:
            raise DamagedRecord(f"the run's record is damaged: it has no row {self.kind}/{key}")
        return row

    def __setitem__(self, key: str, row: R | None) -> None:
        self._rows[key] = self._touched[key] = row

    def __delitem__(self, key: str) -> None:
        self[key] = None

    def flush(self) -> Iterator[tuple[str, str | None]]:
        touched, self._touched = self._touched, {}
        for key, row in touched.items():
            if row is None:
                del self._rows[key]
                self._unknown.pop(key, None)
            yield f"{self.kind}/{key}", None if row is None else self._codec.dump(row, self._unknown.get(key, ()))

    def _decode(self, key: str) -> R | None:
        if (text := self._texts.get(f"{self.kind}/{key}")) is None:
            return None
        row, unknown = self._codec.load_keeping(text)
        if unknown:
            self._unknown[key] = unknown
        return upgrade(row)


_MUTABLE = {"run", "scope", "node", "work", "question", "undo", "watch"}
_CODECS: dict[str, Codec[Any]] = {
    kind: Codec(shape, f"a {kind} row of the run's record")
    for kind, shape in {
        "run": RunRow,
        "scope": Scope,
        "node": NodeState,
        "work": Work,
        "question": Wait,
        "watch": Watch,
        "wave": Wave,
        "lineage": list[ForkPoint],
        "patch": dict[str, Ref],
        "step": JournalEntry,
        "item": Ref,
        "undo": UndoEntry,
        "undone": str,
        "receiver": Receiver,
        "signal": SentSignal,
        "signal_id": int,
        "child": SavedChild,
    }.items()
}


class _LazyTable(Generic[R]):
    """A record's table, which is made when it is first used. A worker makes a record for each task, and uses two."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: Record, owner: type) -> Table[R]:
        table = record._table(self._kind)
        setattr(record, self._name, table)
        return table


class Record:
    runs = _LazyTable[RunRow]("run")
    scopes = _LazyTable[Scope]("scope")
    node_states = _LazyTable[NodeState]("node")
    work = _LazyTable[Work]("work")
    waits = _LazyTable[Wait]("question")
    watches = _LazyTable[Watch]("watch")
    waves = _LazyTable[Wave]("wave")
    lineages = _LazyTable[list[ForkPoint]]("lineage")
    patches = _LazyTable[dict[str, Ref]]("patch")
    journal = _LazyTable[JournalEntry]("step")
    items = _LazyTable[Ref]("item")
    undo_entries = _LazyTable[UndoEntry]("undo")
    undone = _LazyTable[str]("undone")
    receivers = _LazyTable[Receiver]("receiver")
    signals = _LazyTable[SentSignal]("signal")
    signal_ids = _LazyTable[int]("signal_id")
    children = _LazyTable[SavedChild]("child")

    def __init__(
        self,
        rows: Mapping[str, str] | None = None,
        values: Mapping[Ref, str] | None = None,
        source: Source | None = None,
        *,
        complete: bool = True,
    ) -> None:
        """`complete` says that `rows` are all the rows there are, so that `source` is asked for values only."""
        self.rows = dict(rows or {})
        """The rows' JSON as of the last flush."""
        self.values = dict(values or {})
        self.source = source
        self._complete = complete
        self._new_values: dict[Ref, str] = {}
        self._sizes: dict[Ref, int] = {}
        self._folded: tuple[Snapshot, dict[str, Ref]] | None = None
        self._tables: dict[str, Table[Any]] = {}

    @property
    def run(self) -> RunRow:
        return self.runs[""]

    @property
    def root(self) -> Scope:
        return self.scope(ROOT)

    @property
    def lineage(self) -> list[ForkPoint]:
        return self.lineages.peek("") or []

    def fork_patch(self, wave: int) -> dict[str, Ref]:
        """The keys that forks have replaced after that wave."""
        return {key: ref for point in self.lineage if point.wave == wave for key, ref in point.patch.items()}

    def scope(self, number: int) -> Scope:
        return self.scopes[str(number)]

    def node_state(self, scope: Scope, name: str) -> NodeState:
        key = f"{scope.id}/{name}"
        if (node := self.node_states.get(key)) is None:
            node = self.node_states[key] = NodeState()
        return node

    def load_node_states(self, scope: Scope, *names: Iterable[str]) -> None:
        self.node_states.load(f"{scope.id}/{name}" for name in chain(*names))

    def waves_of(self, scope: Scope) -> list[Wave]:
        return self.waves.many(f"{scope.id}/{number}" for number in range(1, scope.waves + 1))

    def standing_waves(self, scope: Scope) -> list[Wave]:
        """The scope's waves, less those that a retry has taken back."""
        return [wave for number, wave in enumerate(self.waves_of(scope), 1) if scope.stands(number)]

    def journal_of(self, identity: str, length: int) -> list[JournalEntry]:
        return self.journal.many(f"{identity}/{index}" for index in range(length))

    def queued_items(self, work: Work, positions: Iterable[int]) -> list[int]:
        """The indexes of the items at these positions in a map's retry queue."""
        return [int(index) for index in self.items.many(f"{work.key}/line/{position}" for position in positions)]

    def refs(self, snapshot: Snapshot) -> Mapping[str, Ref]:
        """The state at a snapshot, as refs. Earlier patches may be missing: a checkpoint folds them into the last."""
        known, refs = self._folded or (None, {})
        if known and known.scope == snapshot.scope and known.base == snapshot.base and known.top < snapshot.top:
            first, refs = known.top + 1, {**refs}
        elif known == snapshot:
            return refs
        else:
            first, refs = snapshot.base, {}
        self.patches.load(f"{snapshot.scope}/{index}" for index in range(first, snapshot.top + 1))
        for index in range(first, snapshot.top):
            refs.update(self.patches.peek(f"{snapshot.scope}/{index}") or ())
        refs.update(self.patches[f"{snapshot.scope}/{snapshot.top}"])
        self._folded = snapshot, refs
        return refs

    def question(self, question_id: str) -> Question | None:
        """What was asked, if the run has had a wait with that id and it is a question."""
        wait = self.waits.peek(question_id)
        return wait.ask if wait and isinstance(wait.ask, Question) else None

    def texts(self, refs: Mapping[str, Ref]) -> dict[str, str]:
        """Each ref's JSON. A private value's handle stays as it is."""
        self.stored_texts(refs.values())
        return {key: self._joined(ref) for key, ref in refs.items()}

    def stored_texts(self, refs: Iterable[Ref]) -> dict[Ref, str]:
        """All that is stored for these refs, segments included. Each level of segments takes one round trip at most."""
        found: dict[Ref, str] = {}
        while level := {ref: None for ref in refs if is_stored(ref) and ref not in found}:
            self.load_values(level)
            found |= {ref: self.values[ref] for ref in level}
            refs = [part for ref in level if (node := self.segments(ref)) for _, part in node.parts]
        return found

    def segments(self, ref: Ref) -> Segments | None:
        """The root of the value, if it is stored in segments."""
        if not ref.startswith(SEGMENTED):
            return None
        self.load_values([ref])
        return segments_in(self.values[ref])

    def size(self, ref: Ref) -> int:
        """The bytes of a value's JSON, without reading the value."""
        if root := self.segments(ref):
            return root.size
        self.load_sizes([ref])
        return len(self.values[ref]) if ref in self.values else self._sizes.get(ref, len(ref))

    def load_sizes(self, refs: Iterable[Ref]) -> None:
        """Read ahead for `size`, in one round trip."""
        missing = [ref for ref in refs if is_stored(ref) and ref not in self.values and ref not in self._sizes]
        if self.source and missing:
            self._sizes.update(zip(missing, self.source.sizes(missing), strict=True))

    def type_of(self, ref: Ref) -> type:
        if root := self.segments(ref):
            return list if root.reducer == "append" else dict
        text = self.text(ref)
        return {"[": list, "{": dict}.get(text[0]) or type(json.loads(text))

    def is_same_value(self, ref: Ref, other: Ref | None) -> bool:
        """Whether two refs stand for equal JSON. A value has one ref if it is whole, but many if it is in segments."""
        if other is None or not (ref.startswith(SEGMENTED) or other.startswith(SEGMENTED)):
            return ref == other
        return self.text(ref) == self.text(other)

    def forget_values(self) -> None:
        """Free what has been read. The record must have a source, and be flushed."""
        self.values.clear()
        self._sizes.clear()

    def forget_states(self) -> None:
        """Drop the state that `refs` has cached, because a patch has been written anew."""
        self._folded = None

    def forget_value(self, ref: Ref) -> None:
        """Free one value, if it can be read again."""
        if self.source and ref not in self._new_values:
            self.values.pop(ref, None)

    def text(self, ref: Ref) -> str:
        return self.texts({"": ref})[""]

    def value(self, ref: Ref) -> Any:
        return json.loads(self.text(ref))

    def public(self, refs: Mapping[str, Ref]) -> State:
        return decode_all(self.texts(public(refs)))

    def put(self, value: object) -> Ref:
        return self.put_text(dumps(value))

    def put_text(self, text: str) -> Ref:
        ref = refer(text, stored := dict[Ref, str]())
        self.put_stored(stored)
        return ref

    def put_segments(self, root: Segments, additions: Sequence[Ref], size: int) -> Ref:
        ref, texts = extend(root, additions, size)
        self.put_stored(texts)
        return ref

    def put_stored(self, texts: Mapping[Ref, str]) -> None:
        """Store texts under the refs that they have already."""
        self.values |= texts
        self._new_values |= texts

    def every(self, table: Table[R]) -> list[R]:
        """All the rows of one table, to be read only. The record must be flushed and complete."""
        prefix = f"{table.kind}/"
        keys = [name.removeprefix(prefix) for name in self.rows if name.startswith(prefix)]
        return [row for key in keys if (row := table.peek(key)) is not None]

    def check(self) -> None:
        """Raise `DamagedRecord` now, rather than in mid-run, for what cannot be read or is missing."""
        for kind in _CODECS:
            self.every(self._table(kind))
        self.waits.many([*self.run.questions, *self.run.receives])
        for signal in self.signals.many(str(number) for numbers in self.run.signals.values() for number in numbers):
            self.text(signal.value)
        self.watches.many(self.run.revoking)
        for scope in (self.root, *self.every(self.scopes)):
            waves = self.standing_waves(scope)
            ran = [name for wave in waves for name in wave.nodes]
            self.node_states.many(f"{scope.id}/{name}" for name in {*ran, *scope.triggered})
            current = [name for wave in waves[-1:] for name in wave.nodes] if scope.in_wave else scope.prelude
            self.work.many(
                work_key(scope.id, name) for name in (*current, *scope.failed, *scope.handled, *scope.retry_pending)
            )
            self.texts(self.refs(scope.state))
        self.undo_entries.many(map(str, range(self.run.undo.size if self.run.undo else 0)))
        visits: list[Work | UndoEntry] = [*self.every(self.work), *self.every(self.undo_entries)]
        for work in visits:
            self.texts(self.refs(work.snapshot))
            self.texts(work.output or {})
            self.texts({entry.name: entry.value for entry in self.journal_of(work.identity, work.steps)})
        self.waits.many(wait for work in self.every(self.work) for wait in work.waits)
        self._folded = None  # A checkpoint's reader has yet to put the public state into its patch.

    def flush(self) -> Changes:
        """Return what has changed since the last flush, for the driver to store."""
        changed: dict[str, str | None] = {}
        new_rows = set()
        for table in [each for each in map(self._tables.get, _CODECS) if each and each._touched]:
            for name, text in table.flush():
                if text is None:
                    if self.rows.pop(name, None) is not None or not self._complete:
                        changed[name] = None
                elif text != (earlier := self.rows.get(name)):
                    if earlier is None:
                        new_rows.add(name)
                    changed[name] = self.rows[name] = text
        values, self._new_values = self._new_values, {}
        return Changes(changed, values, new_rows)

    def _table(self, kind: str) -> Table[Any]:
        if kind not in self._tables:
            self._tables[kind] = Table(kind, self.rows, self._fetch)
        return self._tables[kind]

    def _joined(self, ref: Ref) -> str:
        root = self.segments(ref)
        return join(root.reducer, list(self._leaves(root))) if root else self.values.get(ref, ref)

    def _leaves(self, node: Segments) -> Iterator[str]:
        for _, part in node.parts:
            yield from self._leaves(inner) if (inner := self.segments(part)) else [self.values.get(part, part)]

    def load_values(self, refs: Collection[Ref]) -> None:
        if self.source and (missing := [ref for ref in refs if ref not in self.values]):
            found = zip(missing, self.source.values(missing), strict=True)
            self.values.update((ref, text) for ref, text in found if text is not None)
        if lost := [ref for ref in refs if ref not in self.values]:
            raise DamagedRecord(f"the run's record is damaged: it has no value {lost[0]!r}")

    def _fetch(self, names: list[str]) -> None:
        if self.source and not self._complete and (missing := [name for name in names if name not in self.rows]):
            found = zip(missing, self.source.rows(missing), strict=True)
            self.rows.update((name, text) for name, text in found if text is not None)
