"""The checkpoint format: a record as one JSON document, with what resuming needs and none of the older state.

`state` is the run's public state, and is read back. `graph`, `run_id`, `status`, `private` and `path` repeat what is in
`rows`, for people. `values` holds the large values that rows refer to.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import FORMAT, check_format
from wavegraph.model.record import Record
from wavegraph.model.rows import Snapshot
from wavegraph.model.values import dumps, is_private

_STORED_REF = re.compile(r'"(#[0-9a-f]{32})"')


def write(record: Record) -> str:
    """`record` must be flushed, and have read all its rows."""
    run, root = record.run, record.root
    rows = {name: text for name, text in record.rows.items() if not name.startswith("patch/")}
    for snapshot in _snapshots_in_use(record):
        rows[_patch_name(snapshot)] = dumps(record.refs(snapshot))
    state = record.refs(root.state)
    rows[_patch_name(root.state)] = dumps({key: ref for key, ref in state.items() if is_private(key)})
    rows = {name: text if text.isascii() else dumps(json.loads(text)) for name, text in rows.items()}
    refs = {ref for name, text in rows.items() if not name.startswith("wave/") for ref in _STORED_REF.findall(text)}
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
            "values": _lines({ref: record.values[ref] for ref in sorted(refs) if ref in record.values}, "  "),
            "save": dumps(uuid4().hex),  # no two saves are alike, so a store may use a hash as the revision
        }
    )


def read(text: str) -> Record:
    try:
        document = json.loads(text)
        check_format(document.get("format"), "it")
        record = Record(_texts(document["rows"]), _texts(document["values"]))
        record.check()
        patch = record.patches[_patch_name(record.root.state).removeprefix("patch/")]
        state = {key: record.put(value) for key, value in document["state"].items()}
    except json.JSONDecodeError as error:
        raise DamagedRecord(f"it is not JSON: {error}") from None
    except (AttributeError, KeyError, ValueError, RecursionError) as error:
        raise DamagedRecord(f"it is damaged, or no checkpoint at all ({type(error).__name__}: {error})") from None
    record.patches[_patch_name(record.root.state).removeprefix("patch/")] = state | patch
    record.flush()
    return record


def _snapshots_in_use(record: Record) -> list[Snapshot]:
    snapshots = [scope.state for scope in record.every(record.scopes)]
    snapshots += [work.snapshot for work in record.every(record.work)]
    return list({_patch_name(snapshot): snapshot for snapshot in snapshots}.values())


def _patch_name(snapshot: Snapshot) -> str:
    return f"patch/{snapshot.scope}/{snapshot.top}"


def _lines(members: Mapping[str, str], indent: str = "") -> str:
    body = ",\n".join(f"{indent}  {dumps(name)}: {text}" for name, text in members.items())
    return f"{{\n{body}\n{indent}}}" if members else "{}"


def _texts(members: Mapping[str, Any]) -> dict[str, str]:
    return {name: dumps(value) for name, value in members.items()}
