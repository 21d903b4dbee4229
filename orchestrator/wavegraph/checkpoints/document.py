"""The checkpoint format: a record as one JSON document, with what resuming needs and none of the older state.

`state` is the run's public state, and is read back. `graph`, `run_id`, `status`, `private` and `path` repeat what is in
`rows`, for people. `unread` holds the events that a stream's reader has not had, and `values` the large values that
they and the rows refer to.

A run that can be undone is the exception: it needs the state of each visit in its undo log. So its reduced keys stay in
segments, which those states share, and the current state names them too, so that it goes on sharing them when resumed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple
from uuid import uuid4

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.events import EVENT, GraphStreamEvent, known_events
from wavegraph.model.formats import BASE_FORMAT, UNDO, check_format, format_for
from wavegraph.model.rows import Snapshot
from wavegraph.model.state import SEGMENTED, Ref, is_private, public
from wavegraph.values.encoding import dumps
from wavegraph.values.record import Record
from wavegraph.values.views import with_values

_REF = re.compile(r'"([#+~][0-9a-f]{32})"')
_SECTIONS = {"graph", "run_id", "status", "state", "private", "path", "rows", "unread", "values", "save"}


class Document(NamedTuple):
    record: Record
    unread: list[GraphStreamEvent]
    save: str
    """Random, and new whenever the record has changed, so that no two writers' documents are alike."""
    sections: dict[str, str]
    """Its format number and the sections that a later release added, as JSON, for a `Writer` to keep."""


class Writer:
    """Writes one record again and again, and lays out only the rows that have changed in between."""

    def __init__(self, record: Record, sections: Mapping[str, str] | None = None) -> None:
        """`record` must hold all its rows. `sections` are those of the document that it was read from."""
        self._kept = dict(sections or {})
        self._format = int(self._kept.pop("format", BASE_FORMAT))
        self._record = record
        self._lines: dict[str, str] = {}
        self._refs: dict[str, set[Ref]] = {}
        self.note(record.rows)

    def note(self, rows: Mapping[str, str | None]) -> None:
        """Take in the rows that a flush of the record changed. `None` is a deleted row."""
        for name, text in rows.items():
            self._refs.pop(name, None)
            if text is None:
                self._lines.pop(name, None)
            elif not name.startswith("patch/"):
                self._lines[name] = _line(name, _ascii(text))
                if refs := refs_in({name: text}):
                    self._refs[name] = refs

    def write(self, unread: Sequence[GraphStreamEvent] = (), save: str | None = None) -> str:
        record = self._record
        run, root = record.run, record.root
        patches = {_patch_name(snapshot): record.refs(snapshot) for snapshot in snapshots_in_use(record)}
        state = patches[_patch_name(root.state)]
        keeps_segments = UNDO in run.features
        patches[_patch_name(root.state)] = {
            key: ref for key, ref in state.items() if is_private(key) or (keeps_segments and ref.startswith(SEGMENTED))
        }
        whole = {name: dumps(refs) for name, refs in patches.items()}
        events = {str(event.seq): _ascii(EVENT.dump(event)) for event in unread}
        refs = refs_in(whole | self._kept, events.values()).union(*self._refs.values())
        present = refs & record.values.keys()
        values = record.stored_texts(present) if keeps_segments else {ref: record.text(ref) for ref in present}
        sections = {
            "format": dumps(max(self._format, format_for(run.features))),
            "graph": dumps(run.graph),
            "run_id": dumps(run.id),
            "status": dumps(run.status),
            "state": _object(starmap(_line, record.texts(public(state)).items())),
            "private": dumps(run.private),
            "path": dumps([name for wave in record.waves_of(root) for name in wave.nodes]),
            "rows": _object([*self._lines.values(), *starmap(_line, whole.items())]),
            "unread": _object(starmap(_line, events.items())),
            "values": _object(_line(ref, _as_json(values[ref])) for ref in sorted(values)),
            "save": dumps(save or uuid4().hex),
        }
        return _object(starmap(_line, (sections | self._kept).items()), indent="")


def write(record: Record) -> str:
    """The checkpoint of a record, which must be flushed and hold all its rows."""
    return Writer(record).write()


def read(text: str) -> Record:
    return parse(text).record


def parse(text: str) -> Document:
    try:
        document = json.loads(text)
        check_format(document.get("format"), "it")
        record = Record(_texts(document["rows"]), _stored_texts(document["values"]))
        record.check()
        top = _patch_name(record.root.state).removeprefix("patch/")
        patch = record.patches[top]
        state = {key: record.put(value) for key, value in document["state"].items()}
        # Someone may have edited `state`, which then counts, and not the segments.
        patch = {key: ref for key, ref in patch.items() if is_private(key) or record.is_same_value(ref, state.get(key))}
        unread = list(known_events(_texts(document["unread"]).values()))
        kept = {name: value for name, value in document.items() if name not in _SECTIONS}
        save = document["save"]
    except json.JSONDecodeError as error:
        raise DamagedRecord(f"it is not JSON: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedRecord(f"it is damaged, or no checkpoint at all ({type(error).__name__}: {error})") from None
    record.patches[top] = state | patch
    record.flush()
    for refs in record.every(record.patches):  # a missing value is better found now than in mid-run
        record.texts(refs)
    for event in unread:
        with_values(event, record)
    return Document(record, unread, save, _texts(kept | {"format": int(document["format"])}))


def refs_in(rows: Mapping[str, str], events: Iterable[str] = ()) -> set[Ref]:
    """The refs that these rows and events use. Refs in past waves are left out, as a checkpoint keeps no history."""
    texts = [*(text for name, text in rows.items() if not name.startswith("wave/")), *events]
    return {ref for text in texts for ref in _REF.findall(text)}


def snapshots_in_use(record: Record) -> list[Snapshot]:
    snapshots = [scope.state for scope in record.every(record.scopes)]
    snapshots += [work.snapshot for work in record.every(record.work)]
    if log := record.run.undo:
        snapshots += [start.state for start in log.starts.values()]
        for entry in record.every(record.undo_entries):
            snapshots += [entry.snapshot, *(start.state for start in entry.starts)]
    return list({_patch_name(snapshot): snapshot for snapshot in snapshots}.values())


def _patch_name(snapshot: Snapshot) -> str:
    return f"patch/{snapshot.scope}/{snapshot.top}"


def _as_json(text: str) -> str:
    """An inner node of a value in segments is no JSON, so it is written as a string."""
    return dumps(text) if text.startswith(SEGMENTED) else text


def _stored_texts(values: Mapping[Ref, Any]) -> dict[Ref, str]:
    nodes = {ref: value for ref, value in values.items() if ref.startswith(SEGMENTED) and isinstance(value, str)}
    return _texts(values) | nodes


def _ascii(text: str) -> str:
    return text if text.isascii() else dumps(json.loads(text))


def _line(name: str, text: str) -> str:
    return f"{dumps(name)}: {text}"


def _object(lines: Iterable[str], indent: str = "  ") -> str:
    body = f",\n{indent}  ".join(lines)
    return f"{{\n{indent}  {body}\n{indent}}}" if body else "{}"


def _texts(members: Mapping[str, Any]) -> dict[str, str]:
    return {name: dumps(value) for name, value in members.items()}
