"""What `explain` returns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from wavegraph.model.rows import Status
from wavegraph.model.text import printable

Kind: TypeAlias = Literal[
    "no_coordinator",
    "pending",
    "no_worker",
    "blocked",
    "queued",
    "limit",
    "cache",
    "running",
    "lost",
    "backoff",
    "question",
    "wait",
    "turn",
    "start_at",
    "superseded",
    "map",
    "deadline",
    "failed",
    "handled",
    "exhausted",
    "stalled",
    "stopped",
    "damaged",
    "more",
    "redis_full",
    "undo",
    "undo_failed",
    "on_end",
    "graph_paused",
]

MOST_OF_A_KIND = 5


@dataclass(frozen=True)
class Finding:
    kind: Kind
    text: str
    remedy: str = ""
    nodes: list[str] = field(default_factory=list)
    """The first few that it is about, such as `edit`, `research/search` or `square[3]`."""
    count: int = 0
    """How many it is about."""
    traceback: str = ""

    def __str__(self) -> str:
        lines = [f"- {self.text}", *(f"      {line}" for line in self.traceback.splitlines())]
        return "\n".join(map(printable, [*lines, f"  {self.remedy}"] if self.remedy else lines))


@dataclass(frozen=True)
class Explanation:
    """Its `str()` is the whole text, safe to print."""

    run_id: str
    graph: str
    version: str | None
    """`None` if the record cannot be relied on."""
    status: Status
    wave: int
    headline: str
    findings: list[Finding]

    def __str__(self) -> str:
        return "\n".join([printable(self.headline), *map(str, self.findings)])


def abridged(findings: list[Finding]) -> list[Finding]:
    """Keep the first few findings of each kind, and replace the rest of that kind with one line."""
    kept: list[Finding] = []
    seen: Counter[Kind] = Counter()
    for finding in findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= MOST_OF_A_KIND:
            kept.append(finding)
        elif seen[finding.kind] == MOST_OF_A_KIND + 1:
            rest = [each for each in findings if each.kind == finding.kind][MOST_OF_A_KIND:]
            kept.append(more(finding.kind, sum(each.count or 1 for each in rest)))
    return kept


def more(kind: Kind, count: int) -> Finding:
    return Finding("more", f"And {count:,} more like that ({kind}).", count=count)
