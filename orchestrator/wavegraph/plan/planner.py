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
from wavegraph.model.topology import NO_LABEL, NodeSpec, Topology
from wavegraph.plan.branches import Advice, BranchSearch, time_in_waves
from wavegraph.plan.exploration import Exploration, Trail
from wavegraph.plan.hazards import Hazard, Hazards
from wavegraph.plan.limits import OWN, UNTRUSTED, PlanLimits
from wavegraph.plan.notations import read_topology
from wavegraph.plan.rehearsal import Label, Rehearsal, Stage
from wavegraph.plan.shortest_way import shortest_labels
from wavegraph.plan.visits import critical_path

Routes: TypeAlias = Mapping[str, Sequence[Label]]
"""Each router's labels, visit by visit. Several for one visit are a tuple, or a text such as `web+files`."""

_FAILURES = ("failed", "stalled")


@dataclass(frozen=True)
class Choice:
    wave: int
    node: str
    label: Label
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
    unused: dict[str, list[Label]]
    """Labels that were given for visits that never came."""
    seconds: dict[str, float]
    """The duration of each node for which one is known."""
    subgraphs: dict[str, Plan]
    warnings: list[Hazard]
    """The warnings of this graph and of its subgraphs."""
    explored_all: bool
    bound: int
    advice: Advice | None = None
    """The branches that would end sooner in a subgraph."""

    @cached_property
    def slowest(self) -> list[str | None]:
        """The slowest node of each wave, or `None` where no duration is known."""
        timed = ([name for name in wave if name in self.seconds] for wave in self.waves)
        return [max(names, key=self.seconds.__getitem__, default=None) for names in timed]

    @property
    def seconds_in_waves(self) -> float:
        return time_in_waves(self.waves, self.seconds)

    @cached_property
    def critical_path(self) -> tuple[list[str], float] | None:
        """Its nodes, and the time that they take if no wave holds them up. A run that has errors has none."""
        if self.errors or not self.seconds:
            return None
        inner = {name: plan.critical_path[1] for name, plan in self.subgraphs.items() if plan.critical_path}
        return critical_path(self.graph, self.waves, _trail(self.choices), self.seconds | inner)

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
    routes, seconds, specs = routes or {}, seconds or {}, dict(_specs(graph, ""))
    _check(specs, routes, seconds)
    routes = {name: [_checked_label(name, specs[name], label) for label in labels] for name, labels in routes.items()}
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
        hazards.look_at(rehearsal, _trail(choices))
        if failures or any(choice.given for choice in choices):
            usual, _, taken = self._rehearse(stage, shortest, {}, {})
            hazards.look_at(usual, _trail(taken))
            hazards.look_at_limits(usual)
        else:
            hazards.look_at_limits(rehearsal)
        exploration = Exploration(stage, shortest, self.limits.explored)
        for ended, trail in exploration.endings():
            hazards.look_at(ended, trail)

        seconds = {name: plan.seconds_in_waves for name, plan in inner.items() if plan.seconds}
        seconds |= {name: self.seconds[prefix + name] for name in graph.specs if prefix + name in self.seconds}
        scope, advice = rehearsal.record.root, None

        def rehearse(changed: Topology) -> list[list[str]]:
            return self._rehearse(Stage(changed, {}, self.deadline), shortest, given, {})[1]

        if seconds and scope.status == "done" and not scope.errors:
            _, shortest_time = critical_path(graph, waves, _trail(choices), seconds)
            if time_in_waves(waves, seconds) > shortest_time:
                advice = BranchSearch(stage.graph, waves, seconds, rehearse).advice()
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
            advice=advice,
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
            labels: dict[str, Label] = {}
            for task in rehearsal.wave:
                if task.node in shortest and task.node not in failures:
                    given = routes.get(task.node, ())[task.visit - 1 : task.visit]
                    labels[task.node] = given[0] if given else shortest[task.node]
                    choices.append(Choice(len(waves), task.node, labels[task.node], bool(given)))
            rehearsal.finish_wave(labels, failures)
        return rehearsal, waves, choices


def _trail(choices: list[Choice]) -> Trail:
    return tuple((choice.node, choice.label) for choice in choices)


def _unused(routes: Routes, choices: list[Choice]) -> dict[str, list[Label]]:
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


def _checked_label(name: str, spec: NodeSpec, given: Label) -> Label:
    """One visit's label. A text that is no label is read as several that `+` joins, or as none if it is `[]`."""
    known = spec.routes or {}
    if isinstance(given, str):
        if given in known:
            return given
        given = () if given == NO_LABEL else tuple(part.strip() for part in given.split("+"))
    for label in given:
        if label not in known:
            raise InvalidInput(f"{name!r} has no label {label!r}, only {listing(known)}.{did_you_mean(label, known)}")
    return tuple(dict.fromkeys(given))


def _check(specs: Mapping[str, NodeSpec], routes: Routes, seconds: Mapping[str, float]) -> None:
    for name in (*routes, *seconds):
        if name not in specs:
            raise InvalidInput(f"there is no node {name!r}.{did_you_mean(name, specs)}")
    for name in routes:
        if not specs[name].routes:
            routers = listing(each for each, spec in specs.items() if spec.routes) or "none"
            raise InvalidInput(f"{name!r} has no router. The nodes that have one: {routers}")
    for name, duration in seconds.items():
        if not 0 <= duration <= 1e12:
            raise InvalidInput(f"the duration of {name!r} must be from 0 to 1e12 seconds, not {duration!r}")
        if any(each.startswith(f"{name}/") for each in seconds if specs[name].graph):
            raise InvalidInput(f"give a duration for the subgraph {name!r} or for its nodes, not for both")
