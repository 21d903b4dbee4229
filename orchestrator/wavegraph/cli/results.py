"""What a command prints after it has started or changed a run: the id, the summary, or with --wait the result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn

from wavegraph.cli.output import exit_with, show_json, show_table

if TYPE_CHECKING:
    from wavegraph.client import Run


def follow(run: Run, after: int = 0) -> NoReturn:
    """Trace the run on stderr, print its result, and exit with the code of its status."""
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace()
    for event in run.events(after):
        trace(event)
    result = run.result()
    show_json(result)
    exit_with(result["_status"])


def acknowledge(run: Run, wait: bool, as_json: bool, after: int = 0) -> None:
    if wait:
        follow(run, after)
    elif as_json:
        show_json(asdict(run.summary()))
    else:
        show_table((), [[run.id]])


@contextmanager
def acknowledged(run: Run, wait: bool, as_json: bool) -> Iterator[None]:
    """Acknowledge the request made in the block. The trace leaves out the events from before it."""
    seen = run.summary().seq
    yield
    acknowledge(run, wait, as_json, seen)
