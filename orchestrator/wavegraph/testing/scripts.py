"""Runs a graph in this process, with its questions answered from a script."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from wavegraph.checkpoints.memory import MemoryCheckpointer
from wavegraph.checkpoints.protocol import Checkpointer
from wavegraph.exceptions import InvalidInput
from wavegraph.graph import Graph
from wavegraph.graph.builder import program_of
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.driver import Driver
from wavegraph.local.opened_run import open_run
from wavegraph.model.events import Plugin
from wavegraph.model.facts import Retried
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.state import State
from wavegraph.model.text import full_name
from wavegraph.nodes.program import Program
from wavegraph.testing.stubs import check_nodes, stubbed
from wavegraph.values import schemas
from wavegraph.values.encoding import encode
from wavegraph.values.views import interrupt_of


def run_graph(
    graph: Graph,
    input: State | BaseModel | None = None,
    *,
    stubs: Mapping[str, Any] | None = None,
    answers: Mapping[str, Any] | None = None,
    plugins: Iterable[Plugin] = (),
) -> State:
    """Run with `stubs` in place of some nodes, and return the result.

    `answers` gives, by node, an answer, an iterator of answers, or a function of the `Interrupt`. If only other nodes'
    questions are open, the result is `paused`.
    """
    script = ScriptedRun.of(graph, input, answers)
    return script.play(program_of(stubbed(graph, {} if stubs is None else stubs)), MemoryCheckpointer(), list(plugins))


@dataclass
class ScriptedRun:
    """One run, which can be played many times with the same id, idempotency keys and answers."""

    state: State | BaseModel | None
    answers: Mapping[str, Any]
    _uid: str = field(default_factory=lambda: uuid4().hex)
    _given: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, state: State | BaseModel | None, answers: Mapping[str, Any] | None) -> ScriptedRun:
        answers = {} if answers is None else answers
        check_nodes(graph, answers, "answers")
        return cls(state, answers)

    def play(self, program: Program, checkpointer: Checkpointer, plugins: Sequence[Plugin] = ()) -> State:
        """Run the program, resuming from `checkpointer` if it holds a checkpoint."""
        answers: dict[str, Any] = {}
        while True:
            checkpoint = RunCheckpoint(checkpointer, self._uid, "the test's checkpoint")
            opened = open_run(program, self.state, checkpoint, run_id=self._uid, answers=answers)
            opened.record.run.uid = self._uid
            # As on a cluster, coming back from a crash gives a failed node no other turn.
            opened.facts = [replace(f, turns=False) if isinstance(f, Retried) else f for f in opened.facts]
            result = Driver(program, opened, checkpoint, plugins).run()
            interrupts = [interrupt_of(opened.record, question) for question in opened.record.run.questions]
            answers = {each.id: self._answer(each) for each in interrupts if _asker(each) in self.answers}
            if not answers:
                return result

    def _answer(self, interrupt: Interrupt) -> Any:
        if interrupt.id not in self._given:
            answer = self.answers[_asker(interrupt)]
            if isinstance(answer, Iterator):
                try:
                    answer = next(answer)
                except StopIteration:
                    problem = f"{_asker(interrupt)!r} asks {interrupt.question!r}, but its answers have run out"
                    raise InvalidInput(problem) from None
            self._given[interrupt.id] = answer(interrupt) if callable(answer) else answer
            _check(self._given[interrupt.id], interrupt)
        return self._given[interrupt.id]


def _check(answer: Any, interrupt: Interrupt) -> None:
    """Check an answer here, because the run's own error would not name the node that it was scripted for."""
    hint = " (a list is one answer; for several, use iter)" if isinstance(answer, list) else ""
    if interrupt.schema:
        value = json.loads(encode(answer, "answer"))
        what = f"the answer for {_asker(interrupt)!r}{hint}"
        schemas.check(value, interrupt.schema, what, of_type=True, lax=True, aliased=True)


def _asker(interrupt: Interrupt) -> str:
    return full_name(interrupt.scope, interrupt.node)
