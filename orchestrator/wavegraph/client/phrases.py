"""Phrases that `explain` and `doctor` share."""

from __future__ import annotations

import shlex

from wavegraph.model.topology import DEFAULT_QUEUE

START_COORDINATOR = "Start one: `wavegraph coordinator`."


def start_worker(queue: str = DEFAULT_QUEUE, which: str = "") -> str:
    return f"Start a worker{which}: `wavegraph worker MODULE{'' if queue == DEFAULT_QUEUE else f' --queue {queue}'}`."


def command(*words: str) -> str:
    """Ready to paste into a shell, whatever an id holds."""
    return f"`wavegraph {shlex.join(words)}`"


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 10:
        return f"{seconds:.1f} s"
    for unit, size, up_to in (("s", 1, 120), ("min", 60, 7_200), ("h", 3_600, 172_800)):
        if seconds < up_to:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86_400:,.0f} days"
