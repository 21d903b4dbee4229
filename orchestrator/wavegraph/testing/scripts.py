"""Runs a graph in this process, with its questions answered from a script, and its waiting skipped."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Final
from uuid import uuid4

from pydantic import BaseModel

from wavegraph.blobs.access import LocalBlobs
from wavegraph.checkpoints.memory import MemoryCheckpointer
from wavegraph.checkpoints.protocol import Checkpointer
from wavegraph.exceptions import InvalidInput, WavegraphWarning
from wavegraph.extras import how_to_install
from wavegraph.graph import Graph
from wavegraph.graph.builder import program_of
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.clock import Clock
from wavegraph.local.driver import Driver
from wavegraph.local.mailbox import Mailbox, Message
from wavegraph.local.opened_run import open_run
from wavegraph.model.asks import Question, Sleep
from wavegraph.model.events import Plugin
from wavegraph.model.facts import Retried
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import Wait
from wavegraph.model.schedules import ZonedTime
from wavegraph.model.state import State
from wavegraph.model.text import full_name
from wavegraph.nodes.local_cache import LocalCache
from wavegraph.nodes.program import Program
from wavegraph.testing.celery_tasks import without_a_broker
from wavegraph.testing.children import with_children
from wavegraph.testing.clock import SkippingClock
from wavegraph.testing.signals import ScriptedSignals
from wavegraph.testing.stubs import check_nodes, with_stubs
from wavegraph.values import schemas
from wavegraph.values.answers import answer_to
from wavegraph.values.encoding import encode
from wavegraph.values.record import Record
from wavegraph.values.schedules import zoned
from wavegraph.values.views import interrupt_of

NO_ANSWER: Final = object()
"""In `answers`, it leaves a question open until it times out, or the run passes its deadline."""


def run_graph(
    graph: Graph,
    input: State | BaseModel | None = None,
    *,
    stubs: Mapping[str, Any] | None = None,
    answers: Mapping[str, Any] | None = None,
    plugins: Iterable[Plugin] = (),
    deadline: float | None = None,
    signals: Mapping[str, Any] | None = None,
    tasks: Mapping[Any, Any] | None = None,
    children: Mapping[str, Any] | None = None,
    scheduled_for: datetime | None = None,
) -> State:
    """Run with `stubs` in place of some nodes, and return the result.

    `answers` gives, by node, an answer, an iterator of answers, or a function of the `Interrupt`. If only other nodes'
    questions are open, the result is `paused`. Whenever no node is running, time skips to the next timer.

    `signals` gives, by node, what its `ctx.receive` returns: a `Signal` or `None`, an iterator of those, or a function.
    `ctx.task` runs its Celery task in the node, or the stub that `tasks` gives for it.
    `children` gives, by name, a `Graph` or a stub for each graph that the run calls or spawns.
    `scheduled_for` is what `ctx.scheduled_for` gives.
    """
    script = ScriptedRun.of(graph, input, answers, signals, scheduled_for)
    script.deadline = deadline
    program = with_children(program_of(with_stubs(graph, {} if stubs is None else stubs)), children)
    with SkippingClock() as clock, without_a_broker(tasks):
        return script.play(program, MemoryCheckpointer(), clock, list(plugins))


@dataclass
class ScriptedRun:
    """One run, which can be played many times with the same id, idempotency keys and answers."""

    state: State | BaseModel | None
    answers: Mapping[str, Any]
    signals: ScriptedSignals = field(default_factory=ScriptedSignals)
    scheduled_for: ZonedTime | None = None
    deadline: float | None = None
    _uid: str = field(default_factory=lambda: uuid4().hex)
    _given: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        graph: Graph,
        state: State | BaseModel | None,
        answers: Mapping[str, Any] | None,
        signals: Mapping[str, Any] | None,
        scheduled_for: datetime | None = None,
    ) -> ScriptedRun:
        answers = {} if answers is None else answers
        check_nodes(graph, answers, "answers")
        check_nodes(graph, {} if signals is None else signals, "signals")
        return cls(state, answers, ScriptedSignals(signals), None if scheduled_for is None else zoned(scheduled_for))

    def play(
        self, program: Program, checkpointer: Checkpointer, clock: SkippingClock, plugins: Sequence[Plugin] = ()
    ) -> State:
        """Run the program, resuming from `checkpointer` if it holds a checkpoint."""
        answers: dict[str, Any] = {}
        scripted, cache = _ScriptedClock(self, clock), LocalCache()  # Its own, so that no other test has its hits.
        while True:
            checkpoint = RunCheckpoint(checkpointer, self._uid, "the test's checkpoint")
            opened = open_run(
                program,
                self.state,
                checkpoint,
                run_id=self._uid,
                answers=answers,
                deadline=self.deadline,
                clock=scripted,
            )
            opened.record.run.uid = self._uid
            opened.record.run.scheduled_for = self.scheduled_for
            # As on a cluster, coming back from a crash gives a failed node no other turn.
            opened.facts = [replace(f, turns=False) if isinstance(f, Retried) else f for f in opened.facts]
            opened.facts += self.signals.offers_to(opened.record)
            mailbox = scripted.attach(opened.record)
            result = Driver(
                program, opened, checkpoint, plugins, mailbox=mailbox, cache=cache, blobs=LocalBlobs()
            ).run()
            answers = self.answers_to(opened.record)
            if not (answers or self.signals.offers_to(opened.record) or self._skip_pause(opened.record, clock)):
                return result

    def answers_to(self, record: Record) -> dict[str, Any]:
        """The scripted answers to the open questions, by id."""
        interrupts = [interrupt_of(record, question) for question in record.run.questions]
        answers = {each.id: self._answer(each) for each in interrupts if _asker(each) in self.answers}
        return {question: answer for question, answer in answers.items() if answer is not NO_ANSWER}

    def _skip_pause(self, record: Record, clock: SkippingClock) -> bool:
        """Skip to a paused run's next timer, unless only unscripted questions are open. Returns whether it did."""
        waits = _open_waits(record)
        awaited = [wait for wait in waits if not isinstance(wait.ask, Question) or wait.ask.id in self._given]
        if not any(wait.due or record.run.due for wait in awaited):
            return False
        clock.skip_to(min(filter(None, [record.run.due, *(wait.due for wait in waits)])), in_process=True)
        return True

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


class _ScriptedClock(Clock):
    """What the driver sees. When the run is idle it gives the scripted answers and signals, or else skips."""

    def __init__(self, script: ScriptedRun, clock: SkippingClock) -> None:
        self._script = script
        self._clock = clock

    def attach(self, record: Record) -> Mailbox:
        self._record, self._mailbox = record, Mailbox(self)
        return self._mailbox

    def now(self) -> float:
        return self._clock.now()

    def idle_until(self, due: float) -> None:
        if answers := self._script.answers_to(self._record):
            for question, answer in answers.items():
                self._mailbox.put(Message(answer_to(self._record, question, answer), {}))
        elif offers := self._script.signals.offers_to(self._record):
            for offer in offers:
                self._mailbox.put(Message(offer, {}))
        elif math.isfinite(due):
            waits = _open_waits(self._record)
            if self._clock.is_process_behind and any(isinstance(each.ask, Sleep) and each.ask.until for each in waits):
                problem = "datetime.now() has not skipped with the run, so ctx.sleep(until=) may end too early."
                warnings.warn(f"{problem} {how_to_install('testing')}", WavegraphWarning, stacklevel=1)
            self._clock.skip_to(due, in_process=bool(waits))  # A backoff alone is no reason to patch the process.


def _open_waits(record: Record) -> list[Wait]:
    return [wait for wait in record.every(record.waits) if wait.closed is None]


def _check(answer: Any, interrupt: Interrupt) -> None:
    """Check an answer here, because the run's own error would not name the node that it was scripted for."""
    hint = " (a list is one answer; for several, use iter)" if isinstance(answer, list) else ""
    if interrupt.schema and answer is not NO_ANSWER:
        value = json.loads(encode(answer, "answer"))
        what = f"the answer for {_asker(interrupt)!r}{hint}"
        schemas.check(value, interrupt.schema, what, of_type=True, lax=True, aliased=True)


def _asker(interrupt: Interrupt) -> str:
    return full_name(interrupt.scope, interrupt.node)
