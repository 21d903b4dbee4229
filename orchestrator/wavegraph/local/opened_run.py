"""Prepares a run for the driver: a new one, or one that a checkpoint holds."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wavegraph.engine.core import carry
from wavegraph.engine.recovery import compatibility
from wavegraph.exceptions import CheckpointConflictError, InvalidInput, UnknownInterrupt, WavegraphWarning
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.clock import REAL_TIME, Clock
from wavegraph.local.signals import Signals, signal_facts
from wavegraph.model.asks import Question
from wavegraph.model.commands import DEADLINE_TIMER
from wavegraph.model.facts import Fact, Recovered, TurnCame, Woke
from wavegraph.model.rows import ENDED
from wavegraph.model.state import State
from wavegraph.model.text import listing
from wavegraph.nodes.program import Program
from wavegraph.values.answers import already_resolved, answer_to
from wavegraph.values.record import Record
from wavegraph.values.submission import Input, check_deadline, check_refresh, new_run

_WINDOW = 256  # each plain item in flight has a thread


@dataclass
class OpenedRun:
    record: Record
    facts: list[Fact]
    """For the first step."""
    private: State


def open_run(
    program: Program,
    state: object,
    checkpoint: RunCheckpoint | None,
    *,
    run_id: str | None = None,
    answers: Mapping[str, object] | None = None,
    deadline: float | None = None,
    clock: Clock = REAL_TIME,
    signals: Signals | None = None,
    is_thread: bool = False,
    refresh: Sequence[str] = (),
) -> OpenedRun:
    """Resume the run that `checkpoint` holds, or else make a new one.

    If the graph has `carry`, an input starts the run that follows the one in `checkpoint`, unless `run_id` names that
    one. `is_thread` says that `run_id` only names the checkpoint, so that all its runs have it.
    """
    given = Input.of(state, program.topology)
    check_deadline(deadline)
    refresh = check_refresh(program.topology, refresh)
    if checkpoint and (record := checkpoint.load()):
        is_same_run = state is None or (run_id == record.run.id and not is_thread)
        is_reply = (answers or signals) and record.run.status not in ENDED and given.digest == record.run.input
        if program.topology.carry and record.run.graph == program.topology.name and not (is_same_run or is_reply):
            opened = _next_run(program, record, checkpoint, given, run_id, deadline)
            opened.record.run.refresh = refresh
            if answers:
                raise InvalidInput("there are answers, but the input starts a new run, which has asked nothing")
            opened.facts += signal_facts(opened.record, signals, clock.now())
            return opened
        is_other_input = (given.public or state == {}) and given.digest != record.run.input
        if is_other_input and record.run.graph == program.topology.name:  # `reopen` refuses another graph
            advice = "Leave the input out to go on with that run, or choose another place for a new one."
            raise checkpoint.refusal(f"it is a run with another input. {advice}")
        if run_id not in (None, record.run.id):
            raise checkpoint.refusal(f"it is the run {record.run.id!r}, not {run_id!r}")
        opened = reopen(program, record, checkpoint, given.private, answers, clock, signals)
        if opened.facts and deadline not in (None, record.run.deadline):
            kept = "no deadline" if record.run.deadline is None else f"its deadline of {record.run.deadline:g} s"
            warnings.warn(f"run {record.run.id!r} goes on with {kept}", WavegraphWarning, stacklevel=3)
        if opened.facts and not set(refresh) <= set(record.run.refresh):
            warnings.warn(
                f"run {record.run.id!r} goes on, and refresh= is for a new run", WavegraphWarning, stacklevel=3
            )
        return opened
    if answers:
        raise InvalidInput("there are answers, but no checkpoint of a run that has asked anything")
    record, submitted = new_run(program.topology, given, run_id, window=_WINDOW, deadline=deadline, refresh=refresh)
    if program.model:
        program.defaults(given.public)  # refuses an invalid input before anything is stored
    return OpenedRun(record, [submitted, *signal_facts(record, signals, clock.now())], given.private)


def _next_run(
    program: Program, last: Record, checkpoint: RunCheckpoint, given: Input, run_id: str | None, deadline: float | None
) -> OpenedRun:
    """Make the run that takes the place of `last` in the checkpoint, and is given the carried keys."""
    if last.run.status not in ENDED:
        raise CheckpointConflictError(
            f"{checkpoint.name} has a run that is {last.run.status}, and takes no other until that has ended. "
            "To go on with that run, leave the input out."
        )
    topology = program.topology
    carried = carry.handed_on(topology, last) if last.run.status == "done" else last.run.carried
    record, submitted = new_run(topology, given, run_id, window=_WINDOW, deadline=deadline, takes_turn=True)
    texts = last.texts(carried)
    if program.model:  # refuses an invalid input before anything is stored
        program.defaults({key: text for key, text in texts.items() if key in topology.carry} | given.public)
    turn = TurnCame(carried={key: record.put_text(text) for key, text in texts.items()})
    checkpoint.start_over()
    return OpenedRun(record, [submitted, turn], given.private)


def reopen(
    program: Program,
    record: Record,
    checkpoint: RunCheckpoint,
    private: State,
    answers: Mapping[str, object] | None,
    clock: Clock = REAL_TIME,
    signals: Signals | None = None,
) -> OpenedRun:
    """Prepare a loaded run to go on. Its failed nodes are retried, unless the caller came to answer or to signal."""
    if not isinstance(answers, Mapping | None):
        raise InvalidInput(f"answers must be a dict of questions' ids and their answers, not {type(answers).__name__}")
    try:
        retried = compatibility.retry_fact(program.topology, record, private, turns=not (answers or signals))
    except compatibility.Incompatible as obstacles:
        raise checkpoint.refusal(str(obstacles)) from None
    answered = [answer_to(record, question, value) for question, value in (answers or {}).items()]
    checkpoint.answering = [fact.question for fact in answered]
    for question in checkpoint.answering:
        if _has_expired(record, question, clock):
            raise already_resolved(question)
    signalled = signal_facts(record, signals, clock.now())
    if record.run.status == "done":
        return OpenedRun(record, [], private)
    for warning in compatibility.warnings(program.topology, record, private):
        warnings.warn(warning, WavegraphWarning, stacklevel=4)
    overdue = [Woke(timer=DEADLINE_TIMER)] if _has_passed(record.run.due, clock) else []  # before any node can start
    return OpenedRun(record, [Recovered(is_new_driver=True), retried, *overdue, *answered, *signalled], private)


def only_question(record: Record) -> str:
    """Return the id of the run's one open question, for an answer that names none."""
    still_open = [question for question in record.run.questions if not _has_expired(record, question)]
    if len(still_open) > 1:
        raise InvalidInput(
            f"run {record.run.id!r} has the open questions {listing(still_open)}. Say which with answers={{id: value}}."
        )
    if still_open:
        return still_open[0]
    if asked := [wait for wait in record.every(record.waits) if isinstance(wait.ask, Question)]:
        raise already_resolved(max(asked, key=lambda question: question.opened).ask.id)
    advice = "It waits for a signal: give signals=." if record.run.receives else "To resume it, leave input out."
    raise UnknownInterrupt(f"run {record.run.id!r} has asked no question. {advice}")


def _has_expired(record: Record, question: str, clock: Clock = REAL_TIME) -> bool:
    """No timer runs while a run is paused, so the record may still list a question whose time is up."""
    return _has_passed(record.waits[question].due, clock) or _has_passed(record.run.due, clock)


def _has_passed(due: float | None, clock: Clock) -> bool:
    return due is not None and due <= clock.now()
