"""The live trace: a line for each thing that happens, inside a frame."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from wavegraph.model import events
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.text import counted, encodable, full_name, printable
from wavegraph.model.topology import END

_COLOURS = {"done": "green", "paused": "yellow", "stalled": "yellow", "cancelled": "yellow"}
_NAMES_IN_A_WAVE = 8
_WAVES_IN_A_PATH = 40
_ITEM_ERRORS_SHOWN = 5
_ITEM_WAITS_SHOWN = 3
_BAR_WIDTH = 20
_LINES_FOR_A_MAP = 4
_UNDOS_WITHOUT_PROGRESS = 20
_PLAIN_SIGNS = str.maketrans(  # for a file whose encoding is not Unicode
    dict(zip("╔╚╟║═─·▶■✗⤷█░◷", "+++|=-->*x>#.~", strict=True)) | {"→": "->", "⇢": "->", "…": "..."}
)


class ConsoleTrace:
    """A plugin that prints a run as it goes, to stderr unless given another file."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._console = Console(file=file or sys.stderr, highlight=False, soft_wrap=True)
        self._is_plain = self._console.options.ascii_only
        self._is_open = False
        self._maps: dict[str, events.MapProgressEvent] = {}
        """The latest progress of each map that is under way."""
        self._item_errors = self._item_waits = 0
        self._live_rows = 0
        self._undone_share: int | None = None
        """The quarter that the undoing had reached at its last line, while it is under way."""

    def __call__(self, event: GraphStreamEvent) -> None:
        if isinstance(event, events.NodeStreamEvent) or self._is_left_to_the_bar(event):
            return
        with self._above_the_bars():
            self._show(event)

    def note(self, text: str) -> None:
        """Add a line of your own. One that is printed in another way may be erased when a map's bar moves."""
        with self._above_the_bars():
            self._line("╟─", text, "bold")

    @contextmanager
    def _above_the_bars(self) -> Iterator[None]:
        with self._console:  # one write, so that the bars do not flicker
            self._erase_bars()
            yield
            self._draw_bars()

    def _is_left_to_the_bar(self, event: GraphStreamEvent) -> bool:
        """Whether the event gets no line. Inside a map, only questions and the first errors and waits get one."""
        if not isinstance(event, events.NodeEvent) or event.item is None:
            return False
        if isinstance(event, events.NodeErrorEvent):
            self._item_errors += 1
            return self._item_errors > _ITEM_ERRORS_SHOWN
        if isinstance(event, events.NodeWaitEvent):
            self._item_waits += 1
            return self._item_waits > _ITEM_WAITS_SHOWN
        return not isinstance(event, events.NodeInterruptEvent | events.SignalSetAsideEvent)

    def _show(self, event: GraphStreamEvent) -> None:
        match event:
            case events.GraphStartEvent():
                verb = "resumes" if event.resumed else "run"
                parent = f" · child of {event.parent}" if event.parent else ""
                self._line("║ " if self._is_open else "╔═", f"{event.graph} · {verb} {event.run_id}{parent}", "bold")
                self._is_open, self._item_errors, self._item_waits = True, 0, 0
            case events.GraphMigrateEvent():
                self._migration(event)
            case events.RequestEvent() if event.action != "signal" or event.reason:  # A signal has a line of its own.
                self._line("║ " if self._is_open else "  ", f"→ {event}", "blue")
            case events.NodeStartEvent():
                self._inside(event, f"▶ {_name(event)}{_occasion(event)}", "cyan")
            case events.MapProgressEvent():
                self._progress(event)
            case events.NodeEndEvent():
                replaced = f", replaces {', '.join(event.replaced)}" if event.replaced else ""
                took = "cached" if event.cached else f"{event.ms:,.0f} ms"
                self._inside(event, f"■ {_name(event)} {took}{replaced}", "green")
            case events.NodeErrorEvent():
                self._error(event)
            case events.NodeInterruptEvent():
                self._inside(event, f"? {_name(event)} asks: {event.interrupt.question}", "yellow")
            case events.NodeWaitEvent():
                until = f", until {event.until:%Y-%m-%d %H:%M:%SZ}" if event.until else ""
                child = f" · run {event.child}" if event.child else ""
                self._inside(event, f"◷ {_name(event)} waits in {event.call}{until}{child}", "blue")
            case events.SignalEvent():
                sender = f", from {event.by}" if event.by else ""
                self._line("║ " if self._is_open else "  ", f"→ signal {event.name}{sender}", "blue")
            case events.SignalSetAsideEvent():
                self._inside(event, f"✗ {_name(event)} sets {event.name} aside: {event.problem}", "yellow")
            case events.RouteEvent():
                label = "on_error" if event.label is None else event.label
                self._inside(event, f"⤷ {_name(event)} --{label}--> {', '.join(event.targets) or END}", "magenta")
            case events.UndoProgressEvent():
                self._undoing(event)
            case events.GraphEndEvent():
                self._end(event)

    def _migration(self, event: events.GraphMigrateEvent) -> None:
        frame = "║ " if self._is_open else "  "  # a paused run's frame is closed
        why = "on request" if event.requested else "as the old one has no worker"
        self._line(frame, f"⇢ moved from version {event.from_version} to {event.to_version}, {why}", "blue")
        for warning in event.warnings:
            self._line(frame, f"  {warning}", "yellow")

    def _progress(self, event: events.MapProgressEvent) -> None:
        """Show a map's progress: as a moving bar on a terminal, and elsewhere as a line for each quarter."""
        before = self._maps.pop(_name(event), None)
        is_over = event.done + event.failed == event.total
        if not is_over:
            self._maps[_name(event)] = event
        has_moved = _share(event, _LINES_FOR_A_MAP) > (_share(before, _LINES_FOR_A_MAP) if before else 0)
        if is_over or (has_moved and not self._console.is_interactive):
            self._inside(event, _bar(event), "cyan")

    def _undoing(self, event: events.UndoProgressEvent) -> None:
        """Show the start and the end of the undoing, and each quarter of a long one."""
        total = event.done + event.left
        share = event.done * _LINES_FOR_A_MAP // total if total > _UNDOS_WITHOUT_PROGRESS else 0
        if event.status != "undoing":
            word = "undone" if event.status == "undone" else f"undoing {event.status}"
            self._line("╟─", f"{word}: {event.done:,} of {counted(total, 'visit')}", "red" if event.left else "yellow")
        elif share != self._undone_share:
            self._maps.clear()
            self._line("╟─", f"undoing: {counted(event.left, 'visit')} to go", "yellow")
        self._undone_share = share if event.status == "undoing" else None

    def _erase_bars(self) -> None:
        for _ in range(self._live_rows):
            self._console.control(Control.move(y=-1), Control((ControlType.ERASE_IN_LINE, 2)))
        self._live_rows = 0

    def _draw_bars(self) -> None:
        """Draw the maps' bars under the last line, each cut to one row so that it can be erased again."""
        if self._console.is_interactive:
            for event in list(self._maps.values())[: self._console.height - 1]:
                line = self._framed("║ ", "  " * len(event.scope) + _bar(event), "cyan")
                line.truncate(self._console.width - 1, overflow="crop" if self._is_plain else "ellipsis")
                self._console.print(line)
                self._live_rows += 1

    def _error(self, event: events.NodeErrorEvent) -> None:
        if event.item is None:  # a subgraph that has timed out takes its maps with it
            self._maps = {name: bar for name, bar in self._maps.items() if not name.startswith(f"{_name(event)}/")}
        who = f"the router of {_name(event)}" if event.in_router else _name(event)
        again = "" if event.retry_in is None else f" (again in {event.retry_in:.1f} s)"
        self._inside(event, f"✗ {who}: {event.error}{again}", "red")
        if event.retry_in is None and event.item is None:
            for line in event.traceback.splitlines():
                self._inside(event, f"    {line}", "dim")

    def _end(self, event: events.GraphEndEvent) -> None:
        if self._item_errors > _ITEM_ERRORS_SHOWN:
            self._line("║ ", f"✗ and {self._item_errors - _ITEM_ERRORS_SHOWN:,} more errors of items", "red")
        self._maps.clear()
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
        self._console.print(self._framed(frame, text, style))

    def _framed(self, frame: str, text: str, style: str) -> Text:
        if self._is_plain:
            frame, text = frame.translate(_PLAIN_SIGNS), text.translate(_PLAIN_SIGNS)
        return Text.assemble((frame, "dim"), " ", (encodable(printable(text), self._console.encoding), style))


def _share(event: events.MapProgressEvent, parts: int) -> int:
    return (event.done + event.failed) * parts // event.total if event.total else parts


def _bar(event: events.MapProgressEvent) -> str:
    bar = ("█" * _share(event, _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
    failed = f", {event.failed:,} failed" if event.failed else ""
    cached = f", {event.cached:,} cached" if event.cached else ""
    return f"  {_name(event)} {bar} {event.done:,}/{event.total:,}{cached}{failed}"


def _name(event: events.NodeEvent) -> str:
    return full_name(event.scope, event.node, *event.item_path)


def _occasion(event: events.NodeStartEvent) -> str:
    counts = [f"{word} {number}" for word, number in (("visit", event.visit), ("attempt", event.attempt)) if number > 1]
    return f" ({', '.join(counts)})" if counts else ""


def _path(waves: list[list[str]]) -> str:
    steps = [wave[0] if len(wave) == 1 else f"[{', '.join(_abridged(wave, _NAMES_IN_A_WAVE))}]" for wave in waves]
    return " → ".join(_abridged(steps, _WAVES_IN_A_PATH))


def _abridged(words: list[str], most: int) -> list[str]:
    return words if len(words) <= most else [*words[: most - 2], f"… {len(words) - most + 1:,} more …", words[-1]]
