"""The checkpoint format: a record as one JSON document, with what resuming needs and none of the older state.

`state` is the run's public state, and is read back. `graph`, `run_id`, `status`, `private` and `path` repeat what is in
`rows`, for people. `unread` holds the events that a stream's reader has not had, and `values` the large values that
they and the rows refer to.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import FORMAT, check_format
from wavegraph.model.events import EVENT, GraphStreamEvent, with_values
from wavegraph.model.record import Record
from wavegraph.model.rows import Snapshot
from wavegraph.model.values import Ref, dumps, is_private

_REF = re.compile(r'"([#~][0-9a-f]{32})"')


class Document(NamedTuple):
    record: Record
    unread: list[GraphStreamEvent]
    save: str
    """Random, and new whenever the record has changed, so that no two writers' documents are alike."""


def write(record: Record, unread: Sequence[GraphStreamEvent] = (), save: str | None = None) -> str:
    """`record` must be flushed, and have read all its rows."""
    run, root = record.run, record.root
    rows = {name: text for name, text in record.rows.items() if not name.startswith("patch/")}
    for snapshot in snapshots_in_use(record):
        rows[_patch_name(snapshot)] = dumps(record.refs(snapshot))
    state = record.refs(root.state)
    rows[_patch_name(root.state)] = dumps({key: ref for key, ref in state.items() if is_private(key)})
    rows = {name: _ascii(text) for name, text in rows.items()}
    events = {str(event.seq): _ascii(EVENT.dump(event)) for event in unread}
    refs = refs_in(rows, events.values())
    return _lines(
        {
            "format": dumps(FORMAT),
            "graph": dumps(run.graph),
            "run_id": dumps(run.id),
            "status": dumps(run.status),
            "state": _lines(record.texts({key: ref for key, ref in state.items() if not is_private(key)}), "  "),
            "private": dumps(run.private),
            "path": dumps([name for wave in record.waves_of(root) for name in wave.nodes]),
            "rows": _lines(rows, "  "),
            "unread": _lines(events, "  "),
            "values": _lines({ref: record.values[ref] for ref in sorted(refs) if ref in record.values}, "  "),
            "save": dumps(save or uuid4().hex),
        }
    )


def read(text: str) -> Record:
    return parse(text).record


def parse(text: str) -> Document:
    try:
        document = json.loads(text)
        check_format(document.get("format"), "it")
        record = Record(_texts(document["rows"]), _texts(document["values"]))
        record.check()
        patch = record.patches[_patch_name(record.root.state).removeprefix("patch/")]
        state = {key: record.put(value) for key, value in document["state"].items()}
        unread = [EVENT.load(event) for event in _texts(document["unread"]).values()]
        save = document["save"]
    except json.JSONDecodeError as error:
        raise DamagedRecord(f"it is not JSON: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedRecord(f"it is damaged, or no checkpoint at all ({type(error).__name__}: {error})") from None
    record.patches[_patch_name(record.root.state).removeprefix("patch/")] = state | patch
    record.flush()
    for refs in record.every(record.patches):  # a missing value is better found now than in mid-run
        record.texts(refs)
    for event in unread:
        with_values(event, record)
    return Document(record, unread, save)


def refs_in(rows: Mapping[str, str], events: Iterable[str]) -> set[Ref]:
    """The values and private handles that these still need. A past wave's are history, which is not kept."""
    texts = [*(text for name, text in rows.items() if not name.startswith("wave/")), *events]
    return {ref for text in texts for ref in _REF.findall(text)}


def snapshots_in_use(record: Record) -> list[Snapshot]:
    snapshots = [scope.state for scope in record.every(record.scopes)]
    snapshots += [work.snapshot for work in record.every(record.work)]
    return list({_patch_name(snapshot): snapshot for snapshot in snapshots}.values())


def _patch_name(snapshot: Snapshot) -> str:
    return f"patch/{snapshot.scope}/{snapshot.top}"


def _ascii(text: str) -> str:
    return text if text.isascii() else dumps(json.loads(text))


def _lines(members: Mapping[str, str], indent: str = "") -> str:
    body = ",\n".join(f"{indent}  {dumps(name)}: {text}" for name, text in members.items())
    return f"{{\n{body}\n{indent}}}" if members else "{}"


def _texts(members: Mapping[str, Any]) -> dict[str, str]:
    return {name: dumps(value) for name, value in members.items()}
