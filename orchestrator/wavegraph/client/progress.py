"""Where a run stands, as the `status` command shows it."""

from __future__ import annotations

from dataclasses import dataclass, field

from wavegraph.engine import tree
from wavegraph.model.rows import GRAPH
from wavegraph.model.topology import START
from wavegraph.store.runs import StoredRun


@dataclass(frozen=True)
class Progress:
    version: str
    seq: int = 0
    waves: int = 0
    has_result: bool = False
    """False if `result()` would raise."""
    unfinished: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    tracebacks: dict[str, str] = field(default_factory=dict)
    stalls: list[str] = field(default_factory=list)


def progress_of(stored: StoredRun) -> Progress:
    if stored.fault:
        return Progress("unknown", errors={GRAPH: f"no coordinator could advance it: {stored.fault}"})
    record = stored.record
    if not record.run.scopes:
        return Progress(record.run.version)
    root = record.root
    return Progress(
        version=record.run.version,
        seq=record.run.seq,
        waves=root.waves,
        has_result=not root.collided and root.prelude != [START],
        unfinished={work.node: work.phase for work in tree.current_work(record, root) if work.phase != "done"},
        errors=root.errors,
        tracebacks={work.node: work.failure.traceback for work in tree.kept_work(record, root) if work.failure},
        stalls=root.stalls if stored.status != "running" else [],
    )
