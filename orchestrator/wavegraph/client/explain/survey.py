"""Finds the work that matters to an explanation, level by level through subgraphs and maps.

A level costs a few reads, however wide it is. The run may move on meanwhile, so a row that is gone is passed over.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from wavegraph.client.explain.findings import Finding, Kind
from wavegraph.client.wording import duration
from wavegraph.model.rows import Scope, Work, work_key
from wavegraph.model.text import full_name, joined
from wavegraph.model.topology import START, NodeSpec, Topology
from wavegraph.store.runs import moment
from wavegraph.values.record import Record

K = TypeVar("K", bound=Hashable)

_ROWS_IN_A_LEVEL = 2_000
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Place:
    """A graph in motion."""

    scope: Scope
    graph: Topology
    owner: Spot | None = None

    def name(self, node: str) -> str:
        return f"{self.owner.name}/{node}" if self.owner else node


@dataclass(frozen=True)
class Spot:
    """A piece of work, and where it is."""

    place: Place
    work: Work

    @property
    def spec(self) -> NodeSpec:
        return self.place.graph.specs.get(self.work.node) or NodeSpec(self.work.node)

    @property
    def name(self) -> str:
        return self.place.name(self.work.node) + ("" if self.work.item is None else f"[{self.work.item}]")

    @property
    def family(self) -> str:
        """Its name without the indexes, which all the items of a map share."""
        return full_name(self.place.scope.path, self.work.node)

    @property
    def is_one_of_many(self) -> bool:
        return self.work.item is not None or self.place.scope.item is not None


class Survey:
    def __init__(self, topology: Topology, record: Record, now: float) -> None:
        self.topology = topology
        self.record = record
        self.run = record.run
        self.now = now
        self.places: list[Place] = []
        self.spots: list[Spot] = []
        self.unseen = 0
        level = self._enter([Place(record.root, topology)]) if self.run.scopes else []
        while level:
            record.work.load(key for _, key in level)
            spots = [Spot(place, work) for place, key in level if (work := record.work.peek(key))]
            self.spots += spots
            level = self._inside([spot for spot in spots if _is_open(spot)])
            self.unseen += len(level[_ROWS_IN_A_LEVEL:])
            del level[_ROWS_IN_A_LEVEL:]

    def ago(self, time: float) -> str:
        return f"{duration(self.now - time)} (since {self._clock(time)})"

    def until(self, time: float) -> str:
        return f"in {duration(time - self.now)} (at {self._clock(time)})" if time > self.now else "at any moment"

    def _clock(self, time: float) -> str:
        is_today = moment(time).date() == moment(self.now).date()
        return moment(time).strftime("%H:%M:%SZ" if is_today else "%Y-%m-%d %H:%M:%SZ")

    def _inside(self, spots: list[Spot]) -> list[tuple[Place, str]]:
        maps = [(spot, progress) for spot in spots if (progress := spot.work.items)]
        line = ((spot, f"{spot.work.key}/line/{place}") for spot, progress in maps for place in progress.failed)
        failed = list(islice(line, _ROWS_IN_A_LEVEL))
        self.unseen += sum(len(progress.failed) for _, progress in maps) - len(failed)
        self.record.items.load(key for _, key in failed)
        indexes = [(spot, index) for spot, progress in maps for index in progress.flying]
        known = [(spot, int(index)) for spot, key in failed if (index := self.record.items.peek(key))]
        indexes += sorted(known, key=lambda each: each[1])
        items = [(spot.place, work_key(spot.work.scope, spot.work.node, index)) for spot, index in indexes]
        self.record.scopes.load(str(spot.work.child) for spot in spots if spot.work.child is not None)
        children = [
            Place(scope, spot.spec.graph, spot)
            for spot in spots
            if spot.work.child is not None
            and spot.spec.graph
            and (scope := self.record.scopes.peek(str(spot.work.child)))
        ]
        return self._enter(children) + items

    def _enter(self, places: list[Place]) -> list[tuple[Place, str]]:
        self.places += places
        waves = self.record.waves
        waves.load(f"{place.scope.id}/{place.scope.waves}" for place in places if place.scope.in_wave)
        keys = []
        for place in places:
            scope = place.scope
            wave = waves.peek(f"{scope.id}/{scope.waves}") if scope.in_wave else None
            names = dict.fromkeys([*(wave.nodes if wave else scope.prelude), *scope.failed, *scope.handled])
            keys += [(place, work_key(scope.id, name)) for name in names]
        return keys


def _is_open(spot: Spot) -> bool:
    """Whether what is inside it can say more than it does itself."""
    return spot.work.phase in ("nested", "idle") or (spot.work.phase == "failed" and not is_handled(spot))


def is_handled(spot: Spot) -> bool:
    return spot.spec.on_error is not None and spot.work.item is None


def grouped(spots: Iterable[Spot], by: Callable[[Spot], K]) -> dict[K, list[Spot]]:
    groups: dict[K, list[Spot]] = {}
    for spot in spots:
        groups.setdefault(by(spot), []).append(spot)
    return groups


def subject(spots: Sequence[Spot], singular: str = "", plural: str = "") -> str:
    """Their names, however many they are, and the verb that agrees."""
    first, verb = spots[0], singular if len(spots) == 1 else plural or singular
    if first.work.node == START and len(spots) == 1:
        who = f"The check of the input{f' of {first.place.owner.name!r}' if first.place.owner else ''}"
    elif len(spots) > 1 and first.is_one_of_many and all(spot.family == first.family for spot in spots):
        who = f"{len(spots):,} items {'at' if first.work.item is None else 'of'} {first.family!r}"
    else:
        words = [repr(spot.name) for spot in spots[:_NAMES_SHOWN]]
        words += [f"{len(spots) - _NAMES_SHOWN:,} more"] if spots[_NAMES_SHOWN:] else []
        who = joined(words)
    return f"{who} {verb}".rstrip()


def about(spots: Sequence[Spot], kind: Kind, text: str, remedy: str = "", traceback: str = "") -> Finding:
    return Finding(kind, text, remedy, [spot.name for spot in spots[:_NAMES_SHOWN]], len(spots), traceback)
