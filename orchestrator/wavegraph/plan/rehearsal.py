"""A dry run: the real engine runs one graph, and each node ends at once with the label that it is given."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from wavegraph import engine
from wavegraph.exceptions import InvalidInput
from wavegraph.model.commands import Start, Task
from wavegraph.model.facts import Fact, Failed, Succeeded
from wavegraph.model.rows import Failure
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record
from wavegraph.values.submission import Input, new_run

Label: TypeAlias = str | tuple[str, ...]
"""What a router returns: one label, or several."""


@dataclass
class Stage:
    """A graph prepared for rehearsals, with each subgraph and map replaced by a plain node.

    It has no state model and no shared limits, since both would look for keys that a rehearsal's state lacks.
    """

    graph: Topology
    keys: Mapping[str, Collection[str]]
    """What each node is known to set, less the keys that a reducer lets nodes share."""
    deadline: float | None

    @classmethod
    def of(cls, graph: Topology, inner_keys: Mapping[str, Collection[str]], deadline: float | None) -> Stage:
        keys = {}
        for spec in graph.nodes:
            leaving = inner_keys.get(spec.name, ()) if spec.outputs is None else spec.outputs.values()
            own = [spec.key, spec.map.errors_key] if spec.map else [spec.key, *leaving]
            if known := [key for key in own if key is not None and key not in graph.reducers]:
                keys[spec.name] = known
        nodes = (
            replace(spec, graph=None, map=None, limit=None) if spec.graph or spec.map or spec.limit else spec
            for spec in graph.nodes
        )
        return cls(replace(graph, nodes=tuple(nodes), schema=None), keys, deadline)


@dataclass
class Rehearsal:
    stage: Stage
    record: Record
    wave: list[Task] = field(default_factory=list)
    """The tasks of the current wave. It is empty when the run is over."""

    @classmethod
    def begin(cls, stage: Stage) -> Rehearsal:
        record, submitted = new_run(stage.graph, Input.of({}), "plan", window=1)
        rehearsal = cls(stage, record)
        rehearsal._step([submitted])
        return rehearsal

    def finish_wave(self, labels: Mapping[str, Label], failures: Mapping[str, str] | None = None) -> None:
        facts: list[Fact] = []
        for task in self.wave:
            if failures and task.node in failures:
                failure = Failure.untyped(failures[task.node])
                facts.append(Failed(work=task.work, task_id=task.id, failure=failure, retryable=False))
            else:
                output = dict.fromkeys(self.stage.keys.get(task.node, ()), "null")
                chosen = labels.get(task.node)
                label = list(chosen) if isinstance(chosen, tuple) else chosen
                facts.append(Succeeded(work=task.work, task_id=task.id, output=output, label=label))
        self._step(facts)

    def copy(self) -> Rehearsal:
        self.record.flush()
        return Rehearsal(self.stage, Record(self.record.rows, self.record.values), self.wave)

    def _step(self, facts: list[Fact]) -> None:
        if self.stage.deadline is not None and time.monotonic() > self.stage.deadline:
            raise InvalidInput("this graph takes too long to plan here. Plan it with the command `wavegraph plan`.")
        commands, _ = engine.step(self.stage.graph, self.record, facts, now=1)
        self.wave = [command.task for command in commands if isinstance(command, Start)]
