"""The live trace: a line for each thing that happens, inside a frame."""

from __future__ import annotations

import sys
from typing import TextIO

from rich.console import Console
from rich.text import Text

from wavegraph.model import events
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.text import printable
from wavegraph.model.topology import END

_COLOURS = {"done": "green", "paused": "yellow", "stalled": "yellow", "cancelled": "yellow"}
_NAMES_IN_A_WAVE = 8
_WAVES_IN_A_PATH = 40


class ConsoleTrace:
    """A plugin that prints a run as it goes, to stderr unless given another file."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._console = Console(file=file or sys.stderr, highlight=False, soft_wrap=True)
        self._is_open = False

    def __call__(self, event: GraphStreamEvent) -> None:
        match event:
            case events.GraphStartEvent():
                verb = "resumes" if event.resumed else "run"
                self._line("║ " if self._is_open else "╔═", f"{event.graph} · {verb} {event.run_id}", "bold")
                self._is_open = True
            case events.NodeStartEvent():
                self._inside(event, f"▶ {_name(event)}{_occasion(event)}", "cyan")
            case events.NodeEndEvent():
                self._inside(event, f"■ {_name(event)} {event.ms:,.0f} ms", "green")
            case events.NodeErrorEvent():
                self._error(event)
            case events.NodeInterruptEvent():
                self._inside(event, f"? {_name(event)} asks: {event.interrupt.question}", "yellow")
            case events.RouteEvent():
                label = "on_error" if event.label is None else event.label
                self._inside(event, f"⤷ {_name(event)} --{label}--> {', '.join(event.targets) or END}", "magenta")
            case events.GraphEndEvent():
                self._end(event)

    def _error(self, event: events.NodeErrorEvent) -> None:
        who = f"the router of {_name(event)}" if event.in_router else _name(event)
        again = "" if event.retry_in is None else f" (again in {event.retry_in:.1f} s)"
        self._inside(event, f"✗ {who}: {event.error}{again}", "red")
        if event.retry_in is None and event.item is None:
            for line in event.traceback.splitlines():
                self._inside(event, f"    {line}", "dim")

    def _end(self, event: events.GraphEndEvent) -> None:
        if event.status == "failed":
            for node, error in event.errors.items():
                self._line("║ ", f"{node}: {error}", "red")
        for stall in event.stalls:
            self._line("║ ", stall, "yellow")
        self._line("║ ", f"path: {_path(event.waves)}", "")
        self._line("╚═", f"{event.status} in {event.ms:,.0f} ms", f"bold {_COLOURS.get(event.status, 'red')}")
        self._is_open = False

    def _inside(self, event: events.Event, text: str, style: str) -> None:
        self._line("║ ", "  " * len(event.scope) + text, style)

    def _line(self, frame: str, text: str, style: str) -> None:
        self._console.print(Text.assemble((frame, "dim"), " ", (printable(text), style)))


def _name(event: events.NodeEvent) -> str:
    return "/".join([*event.scope, event.node]) + ("" if event.item is None else f"[{event.item}]")


def _occasion(event: events.NodeStartEvent) -> str:
    counts = [f"{word} {number}" for word, number in (("visit", event.visit), ("attempt", event.attempt)) if number > 1]
    return f" ({', '.join(counts)})" if counts else ""


def _path(waves: list[list[str]]) -> str:
    steps = [wave[0] if len(wave) == 1 else f"[{', '.join(_abridged(wave, _NAMES_IN_A_WAVE))}]" for wave in waves]
    return " → ".join(_abridged(steps, _WAVES_IN_A_PATH))


def _abridged(words: list[str], most: int) -> list[str]:
    return words if len(words) <= most else [*words[: most - 2], f"… {len(words) - most + 1:,} more …", words[-1]]
