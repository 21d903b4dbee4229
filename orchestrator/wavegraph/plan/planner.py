"""A graph's plan: its waves for one choice of labels, how long they take, and the warnings for every choice."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from wavegraph.exceptions import InvalidInput
from wavegraph.model.rows import Status
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import NodeSpec, Topology
from wavegraph.plan.exploration import Exploration
from wavegraph.plan.hazards import Hazard, Hazards
from wavegraph.plan.limits import OWN, UNTRUSTED, PlanLimits
from wavegraph.plan.notations import read_topology
from wavegraph.plan.rehearsal import Rehearsal, Stage
from wavegraph.plan.shortest_way import shortest_labels

Routes: TypeAlias = Mapping[str, Sequence[str]]
"""Each router's labels, visit by visit."""

_FAILURES = ("failed", "stalled")


@dataclass(frozen=True)
class Choice:
    wave: int
    node: str
    label: str
    given: bool
    """Whether the caller chose the label. If not, it is the shortest way's."""


@dataclass(frozen=True)
class Plan:
    graph: Topology
    waves: list[list[str]]
    status: Status
    """`running` if the plan was cut short."""
    errors: dict[str, str]
    waiting: dict[str, list[str]]
    choices: list[Choice]
    unused: dict[str, list[str]]
    """Labels that were given for visits that never came."""
    seconds: dict[str, float]
    """The duration of each node for which one is known."""
    subgraphs: dict[str, Plan]
    warnings: list[Hazard]
    """The warnings of this graph and of its subgraphs."""
    explored_all: bool
    bound: int

    @cached_property
    def slowest(self) -> list[str | None]:
        """The slowest node of each wave, or `None` where no duration is known."""
        timed = ([name for name in wave if name in self.seconds] for wave in self.waves)
        return [max(names, key=self.seconds.__getitem__, default=None) for names in timed]

    @property
    def seconds_in_waves(self) -> float:
        return sum(self.seconds[name] for name in self.slowest if name is not None)

    @cached_property
    def seconds_in_sequence(self) -> float:
        inner = {name: plan.seconds_in_sequence for name, plan in self.subgraphs.items() if plan.seconds}
        return sum(inner.get(name, self.seconds.get(name, 0)) for wave in self.waves for name in wave)


def make_plan(
    graph: Topology,
    routes: Routes | None = None,
    seconds: Mapping[str, float] | None = None,
    limits: PlanLimits = OWN,
) -> Plan:
    """Plan a graph. `routes` gives routers' labels by visit, and `seconds` durations, by paths like `outer/inner`."""
    routes, seconds = routes or {}, seconds or {}
    _check(dict(_specs(graph, "")), routes, seconds)
    deadline = None if limits.seconds is None else time.monotonic() + limits.seconds
    return _Planner(routes, seconds, limits, deadline).plan(graph, "")


def plan_text(text: str, routes: Routes | None = None, seconds: Mapping[str, float] | None = None) -> Plan:
    """The plan of a text that anyone may have written. Past a small size or time it raises a `WavegraphError`."""
    return make_plan(read_topology(text, UNTRUSTED), routes, seconds, UNTRUSTED)


@dataclass
class _Planner:
    routes: Routes
    seconds: Mapping[str, float]
    limits: PlanLimits
    deadline: float | None

    def plan(self, graph: Topology, prefix: str) -> Plan:
        inner = {spec.name: self.plan(spec.graph, f"{prefix}{spec.name}/") for spec in graph.nodes if spec.graph}
        stage = Stage.of(graph, {name: sorted(_keys_set(plan)) for name, plan in inner.items()}, self.deadline)
        shortest = shortest_labels(stage.graph)
        hazards = Hazards(stage.graph, shortest, prefix)

        failures = {name: f"its subgraph {plan.status}" for name, plan in inner.items() if plan.status in _FAILURES}
        given = {name: self.routes[prefix + name] for name in graph.specs if prefix + name in self.routes}
        rehearsal, waves, choices = self._rehearse(stage, shortest, given, failures)
        hazards.look_at(rehearsal, tuple((choice.node, choice.label) for choice in choices))
        if failures or any(choice.given for choice in choices):
            usual, _, taken = self._rehearse(stage, shortest, {}, {})
            hazards.look_at(usual, tuple((choice.node, choice.label) for choice in taken))
            hazards.look_at_limits(usual)
        else:
            hazards.look_at_limits(rehearsal)
        exploration = Exploration(stage, shortest, self.limits.explored)
        for ended, trail in exploration.endings():
            hazards.look_at(ended, trail)

        seconds = {name: plan.seconds_in_waves for name, plan in inner.items() if plan.seconds}
        seconds |= {name: self.seconds[prefix + name] for name in graph.specs if prefix + name in self.seconds}
        scope = rehearsal.record.root
        return Plan(
            graph=graph,
            waves=waves,
            status=scope.status,
            errors=scope.errors,
            waiting=scope.waiting,
            choices=choices,
            unused=_unused(given, choices),
            seconds=seconds,
            subgraphs=inner,
            warnings=[*hazards, *(hazard for plan in inner.values() for hazard in plan.warnings)],
            explored_all=exploration.complete and all(plan.explored_all for plan in inner.values()),
            bound=self.limits.explored,
        )

    def _rehearse(
        self, stage: Stage, shortest: Mapping[str, str], routes: Routes, failures: Mapping[str, str]
    ) -> tuple[Rehearsal, list[list[str]], list[Choice]]:
        rehearsal = Rehearsal.begin(stage)
        waves: list[list[str]] = []
        choices: list[Choice] = []
        visits = 0
        while rehearsal.wave and visits < self.limits.visits:
            visits += len(rehearsal.wave)
            waves.append([task.node for task in rehearsal.wave])
            labels = {}
            for task in rehearsal.wave:
                if task.node in shortest and task.node not in failures:
                    given = routes.get(task.node, ())[task.visit - 1 : task.visit]
                    labels[task.node] = given[0] if given else shortest[task.node]
                    choices.append(Choice(len(waves), task.node, labels[task.node], bool(given)))
            rehearsal.finish_wave(labels, failures)
        return rehearsal, waves, choices


def _unused(routes: Routes, choices: list[Choice]) -> dict[str, list[str]]:
    visits = Counter(choice.node for choice in choices)
    return {name: list(left) for name, labels in routes.items() if (left := labels[visits[name] :])}


def _keys_set(plan: Plan) -> set[str]:
    stage = Stage.of(plan.graph, {name: _keys_set(inner) for name, inner in plan.subgraphs.items()}, None)
    return {key for wave in plan.waves for name in wave for key in stage.keys.get(name, ())}


def _specs(graph: Topology, prefix: str) -> Iterator[tuple[str, NodeSpec]]:
    for spec in graph.nodes:
        yield prefix + spec.name, spec
        if spec.graph:
            yield from _specs(spec.graph, f"{prefix}{spec.name}/")


def _check(specs: Mapping[str, NodeSpec], routes: Routes, seconds: Mapping[str, float]) -> None:
    for name in (*routes, *seconds):
        if name not in specs:
            raise InvalidInput(f"there is no node {name!r}.{did_you_mean(name, specs)}")
    for name, labels in routes.items():
        known = specs[name].routes
        if not known:
            routers = listing(each for each, spec in specs.items() if spec.routes) or "none"
            raise InvalidInput(f"{name!r} has no router. The nodes that have one: {routers}")
        for label in labels:
            if label not in known:
                raise InvalidInput(
                    f"{name!r} has no label {label!r}, only {listing(known)}.{did_you_mean(label, known)}"
                )
    for name, duration in seconds.items():
        if not 0 <= duration <= 1e12:
            raise InvalidInput(f"the duration of {name!r} must be from 0 to 1e12 seconds, not {duration!r}")
        if any(each.startswith(f"{name}/") for each in seconds if specs[name].graph):
            raise InvalidInput(f"give a duration for the subgraph {name!r} or for its nodes, not for both")
