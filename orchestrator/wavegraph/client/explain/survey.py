"""Finds the work that matters to an explanation, level by level through subgraphs and maps.

A level costs a few reads, however wide it is. The run may move on meanwhile, so a row that is gone is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from wavegraph.client.explain.findings import Finding, Kind
from wavegraph.client.phrases import command, duration
from wavegraph.model.rows import Scope, Work, work_key
from wavegraph.model.text import full_name, joined
from wavegraph.model.topology import START, NodeSpec, Topology
from wavegraph.store.runs import moment
from wavegraph.values.record import Record

K = TypeVar("K", bound=Hashable)

_ROWS_IN_A_LEVEL = 2_000
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Frame:
    """One running instance of a graph: the root, a subgraph with the work that owns it, or a handler's scope."""

    scope: Scope
    graph: Topology
    owner: WorkView | None = None

    def name(self, node: str) -> str:
        return f"{self.owner.name}/{node}" if self.owner else full_name(self.scope.path, node, *self.scope.item_path)


@dataclass(frozen=True)
class WorkView:
    """A node's visit or a map's item, with the frame that it runs in."""

    frame: Frame
    work: Work

    @property
    def spec(self) -> NodeSpec:
        return self.frame.graph.runnable.get(self.work.node) or NodeSpec(self.work.node)

    @property
    def name(self) -> str:
        return self.frame.name(self.work.node) + ("" if self.work.item is None else f"[{self.work.item}]")

    @property
    def base_name(self) -> str:
        """Its name without the indexes, which all the items of a map share."""
        return full_name(self.frame.scope.path, self.work.node)

    @property
    def is_handled(self) -> bool:
        return self.spec.on_error is not None and self.work.item is None

    @property
    def is_in_map(self) -> bool:
        return self.work.item is not None or self.frame.scope.item is not None


class Survey:
    def __init__(self, topology: Topology, record: Record, now: float, *, is_superseded: bool = False) -> None:
        self.topology = topology
        self.record = record
        self.run = record.run
        self.now = now
        self.frames: list[Frame] = []
        self.views: list[WorkView] = []
        self.unexamined = 0
        self._is_superseded = is_superseded
        self.has_withheld_a_retry = False
        level = self._enter([Frame(record.root, topology)]) + self._handlers() if self.run.scopes else []
        while level:
            record.work.load(key for _, key in level)
            views = [WorkView(frame, work) for frame, key in level if (work := record.work.peek(key))]
            self.views += views
            level = self._inside([view for view in views if _is_open(view)])
            self.unexamined += len(level[_ROWS_IN_A_LEVEL:])
            del level[_ROWS_IN_A_LEVEL:]

    def advise_retry(self, advice: str, *options: str) -> str:
        """The advice with the command in place of `{}`, or nothing if a later run of the series bars a retry."""
        self.has_withheld_a_retry |= self._is_superseded
        return "" if self._is_superseded else advice.format(command("retry", self.run.id, *options))

    def ago(self, time: float) -> str:
        return f"{duration(self.now - time)} (since {self._clock(time)})"

    def until(self, time: float) -> str:
        return f"in {duration(time - self.now)} (at {self._clock(time)})" if time > self.now else "at any moment"

    def _clock(self, time: float) -> str:
        is_today = moment(time).date() == moment(self.now).date()
        return moment(time).strftime("%H:%M:%SZ" if is_today else "%Y-%m-%d %H:%M:%SZ")

    def _handlers(self) -> list[tuple[Frame, str]]:
        """The keys of the undos and the `on_end` that have been begun. The undos that have failed come first."""
        log, record = self.run.undo, self.record
        keys = list(dict.fromkeys([*log.failed, *log.batch])) if log else []
        self.unexamined += len(keys[_ROWS_IN_A_LEVEL:])
        keys[_ROWS_IN_A_LEVEL:] = [self.run.on_end.work] if self.run.on_end and self.run.on_end.work else []
        record.work.load(keys)
        works = [work for key in keys if (work := record.work.peek(key))]
        record.scopes.load(str(work.scope) for work in works)
        scopes = ((record.scopes.peek(str(work.scope)), work.key) for work in works)
        return [(Frame(scope, self.topology.at(scope.path)), key) for scope, key in scopes if scope]

    def _inside(self, views: list[WorkView]) -> list[tuple[Frame, str]]:
        """The keys of the next level's work: that of subgraphs, and the items that are running or have failed."""
        maps = [(view, progress) for view in views if (progress := view.work.items)]
        rows = ((view, f"{view.work.key}/line/{at}") for view, progress in maps for at in progress.failed)
        failed = list(islice(rows, _ROWS_IN_A_LEVEL))
        self.unexamined += sum(len(progress.failed) for _, progress in maps) - len(failed)
        self.record.items.load(key for _, key in failed)
        indexes = [(view, index) for view, progress in maps for index in progress.in_flight]
        known = [(view, int(index)) for view, key in failed if (index := self.record.items.peek(key))]
        indexes += sorted(known, key=lambda each: each[1])
        items = [(view.frame, work_key(view.work.scope, view.work.node, index)) for view, index in indexes]
        self.record.scopes.load(str(view.work.child) for view in views if view.work.child is not None)
        children = [
            Frame(scope, view.spec.graph, view)
            for view in views
            if view.work.child is not None
            and view.spec.graph
            and (scope := self.record.scopes.peek(str(view.work.child)))
        ]
        return self._enter(children) + items

    def _enter(self, frames: list[Frame]) -> list[tuple[Frame, str]]:
        self.frames += frames
        waves = self.record.waves
        waves.load(f"{frame.scope.id}/{frame.scope.waves}" for frame in frames if frame.scope.in_wave)
        keys = []
        for frame in frames:
            scope = frame.scope
            wave = waves.peek(f"{scope.id}/{scope.waves}") if scope.in_wave else None
            names = dict.fromkeys([*(wave.nodes if wave else scope.prelude), *scope.failed, *scope.handled])
            keys += [(frame, work_key(scope.id, name)) for name in names]
        return keys


def _is_open(view: WorkView) -> bool:
    """Whether to examine the work's items or subgraph, which may explain its state."""
    return view.work.phase in ("nested", "idle") or (view.work.phase == "failed" and not view.is_handled)


def grouped(views: Iterable[WorkView], by: Callable[[WorkView], K]) -> dict[K, list[WorkView]]:
    groups: dict[K, list[WorkView]] = {}
    for view in views:
        groups.setdefault(by(view), []).append(view)
    return groups


def subject(views: Sequence[WorkView], singular: str = "", plural: str = "") -> str:
    """The start of a sentence about this work: its names, shortened if many, and a verb that agrees."""
    first, verb = views[0], singular if len(views) == 1 else plural or singular
    if first.work.node == START and len(views) == 1:
        who = f"The check of the input{f' of {first.frame.owner.name!r}' if first.frame.owner else ''}"
    elif len(views) > 1 and first.is_in_map and all(view.base_name == first.base_name for view in views):
        who = f"{len(views):,} items {'at' if first.work.item is None else 'of'} {first.base_name!r}"
    else:
        words = [repr(view.name) for view in views[:_NAMES_SHOWN]]
        words += [f"{len(views) - _NAMES_SHOWN:,} more"] if views[_NAMES_SHOWN:] else []
        who = joined(words)
    return f"{who} {verb}".rstrip()


def finding_for(views: Sequence[WorkView], kind: Kind, text: str, remedy: str = "", traceback: str = "") -> Finding:
    return Finding(kind, text, remedy, [view.name for view in views[:_NAMES_SHOWN]], len(views), traceback)
