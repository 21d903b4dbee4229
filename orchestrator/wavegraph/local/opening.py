"""How an in-process run begins: afresh, or from what a checkpointer holds."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from wavegraph.checkpoints import document
from wavegraph.checkpoints.protocol import Checkpointer
from wavegraph.engine import mending
from wavegraph.exceptions import CheckpointError, DamagedRecord, InvalidInput, WavegraphWarning
from wavegraph.model.answers import answer_to
from wavegraph.model.facts import Fact, Recovered, Retried
from wavegraph.model.record import Record
from wavegraph.model.submission import Input, new_run
from wavegraph.model.values import State
from wavegraph.nodes.program import Program

_WINDOW = 256  # each plain item in flight has a thread


@dataclass
class Saved:
    """One run's place in a checkpointer."""

    checkpointer: Checkpointer
    thread_id: str
    name: str
    """What to call it in a message."""
    revision: str | None = None

    def load(self) -> Record | None:
        stored = self.checkpointer.load(self.thread_id)
        if stored is None:
            return None
        self.revision = stored.revision
        try:
            return document.read(stored.text)
        except DamagedRecord as error:
            raise self.refusal(str(error)) from None

    def save(self, record: Record) -> None:
        record.flush()
        self.revision = self.checkpointer.save(self.thread_id, document.write(record), self.revision)

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(f"cannot resume from {self.name}: {reason}")


@dataclass
class Opening:
    record: Record
    facts: list[Fact]
    private: State


def open_run(
    program: Program,
    state: object,
    saved: Saved | None,
    *,
    run_id: str | None = None,
    answers: Mapping[str, object] | None = None,
    deadline: float | None = None,
) -> Opening:
    given = Input.of(state)
    if saved and (record := saved.load()):
        if (given.public or state == {}) and given.digest != record.run.input:
            raise saved.refusal("it is a run with another input. Leave the input out to go on with that run.")
        if run_id not in (None, record.run.id):
            raise saved.refusal(f"it is the run {record.run.id!r}, not {run_id!r}")
        return reopen(program, record, saved, given.private, answers)
    if answers:
        raise InvalidInput("there are answers, but no checkpoint of a run that has asked anything")
    record, submitted = new_run(program.topology, given, run_id, window=_WINDOW, deadline=deadline)
    if program.model:
        program.validate(given.public, f"the input of {program.topology.name!r}")
    return Opening(record, [submitted], given.private)


def reopen(
    program: Program, record: Record, saved: Saved, private: State, answers: Mapping[str, object] | None
) -> Opening:
    """Resuming asks for another turn for what failed. Answering does not."""
    if problems := mending.obstacles(program.topology, record):
        raise saved.refusal("; ".join(problems))
    answered = [answer_to(record, question, value) for question, value in (answers or {}).items()]
    if record.run.status == "done":
        return Opening(record, [], private)
    for warning in mending.warnings(program.topology, record, private):
        warnings.warn(warning, WavegraphWarning, stacklevel=4)
    retried = Retried(version=program.topology.version, private=list(private), turns=not answered)
    return Opening(record, [Recovered(), retried, *answered], private)
