"""`crash_test`: the real in-process driver, with a checkpointer that dies just before each save in turn."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from wavegraph.checkpoints import document
from wavegraph.checkpoints.memory import MemoryCheckpointer
from wavegraph.checkpoints.protocol import Checkpoint, Checkpointer
from wavegraph.exceptions import InvalidInput, WavegraphError, WavegraphWarning
from wavegraph.graph import Graph
from wavegraph.graph.builder import program_of
from wavegraph.local.children import saved_children
from wavegraph.model.blobs import ID_PREFIX
from wavegraph.model.rows import UNDOING
from wavegraph.model.state import State, is_private
from wavegraph.model.text import counted, full_name, listing, storable
from wavegraph.testing.celery_tasks import without_a_broker
from wavegraph.testing.children import with_children
from wavegraph.testing.clock import SkippingClock
from wavegraph.testing.recorder import CallRecorder
from wavegraph.testing.scripts import ScriptedRun
from wavegraph.testing.stubs import with_stubs
from wavegraph.values.blobs import ID
from wavegraph.values.record import Record

_COMPARED = ("_status", "_waves", "_waiting", "_undone")
_PROBLEMS_SHOWN = 10
_ADVICE = "Give ctx.idempotency_key to whatever a node changes, and put what varies in a ctx.step."


@dataclass
class CrashReport:
    result: State
    """The result of the run without a crash."""
    crashes: int = 0
    repeated: list[str] = field(default_factory=list)
    """The nodes whose code ran twice."""
    differing: list[str] = field(default_factory=list)
    """The repeated nodes whose output differed the second time."""
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        crashes = counted(self.crashes, "crash", "crashes")
        head = f"After {crashes}, the code of {listing(self.repeated) or 'no node'} had run twice."
        shown = self.problems[:_PROBLEMS_SHOWN]
        if len(self.problems) > len(shown):
            shown.append(f"and {len(self.problems) - len(shown)} more")
        return "\n".join([head, *(f"  - {problem}" for problem in shown), *([_ADVICE] if shown else [])])


class CrashTestFailed(WavegraphError, AssertionError):
    """A crash changed what a graph did. `report` says how."""

    def __init__(self, report: CrashReport) -> None:
        super().__init__(report)
        self.report = report


def crash_test(
    graph: Graph,
    input: State | BaseModel | None = None,
    *,
    stubs: Mapping[str, Any] | None = None,
    answers: Mapping[str, Any] | None = None,
    tasks: Mapping[Any, Any] | None = None,
    reset: Callable[[], object] = lambda: None,
    effects: Callable[[], object] = lambda: None,
    signals: Mapping[str, Any] | None = None,
    children: Mapping[str, Any] | None = None,
    varying: Collection[str] = (),
    scheduled_for: datetime | None = None,
) -> CrashReport:
    """Crash and resume the graph at each point where it saves. Raise `CrashTestFailed` if that changes anything.

    `reset` is called before each run, to put fake services back as they were. What `effects` returns after each run,
    such as the charges made, must be the same too. The keys in `varying`, such as the id of a new row, may differ from
    run to run. The other options are as for `run_graph`.
    """
    for name, hook in (("reset", reset), ("effects", effects)):
        if not callable(hook):
            raise InvalidInput(f"{name} must be a function to call for each run, not {type(hook).__name__}")
    if isinstance(varying, str) or not isinstance(varying, Collection):
        raise InvalidInput(f"varying must be a list of the state's keys, not {type(varying).__name__}")
    program = with_children(program_of(with_stubs(graph, {} if stubs is None else stubs)), children)
    script = ScriptedRun.of(graph, input, answers, signals, scheduled_for)

    def process(checkpointer: Checkpointer, clock: SkippingClock) -> tuple[State | None, CallRecorder]:
        recorder = CallRecorder()
        try:
            with without_a_broker(tasks):
                return script.play(recorder.wrap_program(program), checkpointer, clock), recorder
        except _Crash:
            return None, recorder
        finally:
            recorder.close()

    def start_over() -> None:
        reset()
        script.signals.start_over()

    def without_crash() -> State | None:
        start_over()
        with SkippingClock() as clock:
            return process(MemoryCheckpointer(), clock)[0]

    def outcome(result: State | None) -> dict[str, object]:
        assert result is not None
        compared = (key for key in result if key in _COMPARED or not is_private(key))
        kept = {repr(key): "set" if key in varying else _by_content(result[key]) for key in compared}
        return kept | {"effects()": deepcopy(effects())}

    result = without_crash()
    report, expected = CrashReport(result or {}), outcome(result)
    if ending := _early_ending(report.result):
        message = f"even without a crash the run {ending}, so what comes after that is not tested"
        warnings.warn(message, WavegraphWarning, stacklevel=2)
    varies = _difference(expected, outcome(without_crash()))

    tried: set[Hashable] = set()
    changes: dict[tuple[str, ...], str] = {}
    while True:
        start_over()
        storage = MemoryCheckpointer()
        with SkippingClock() as clock:  # Time goes on from where the crash left it.
            result, before = process(_CrashingCheckpointer(storage, tried), clock)
            if result is not None:
                break
            result, after = process(storage, clock)
        report.crashes += 1
        repeated = _note_repeats(report, before, after)
        if not varies and (change := _difference(expected, outcome(result))):
            changes.setdefault(repeated, f"after a crash that ran {listing(repeated) or 'no node'} again, {change}")
    report.problems += changes.values()
    if varies:
        report.problems.append(f"even without a crash, {varies}. Give reset=, stub it, or list its key in varying=.")
    if report.problems:
        raise CrashTestFailed(report)
    return report


def _early_ending(result: State) -> str | None:
    """How the run ended early, if it did. A wrong input or a missing answer would otherwise pass the test."""
    if result.get("_undone") and UNDOING not in result["errors"] and result["_status"] != "paused":
        return None  # Its undos are what is being tested.
    match result["_status"]:
        case "failed":
            return f"fails ({'; '.join(f'{node}: {error}' for node, error in result['errors'].items())})"
        case "paused" if not result["_interrupts"]:
            receivers = dict.fromkeys(full_name(each["scope"], each["node"]) for each in result["_receiving"])
            return f"pauses, for want of signals= for {listing(receivers)}"
        case "paused":
            askers = dict.fromkeys(full_name(each["scope"], each["node"]) for each in result["_interrupts"])
            return f"pauses, for want of answers= for {listing(askers)}"
        case "stalled":
            return f"stalls at {listing(result['_waiting'])}"
    return None


def _note_repeats(report: CrashReport, before: CallRecorder, after: CallRecorder) -> tuple[str, ...]:
    twice = [call for call in before.calls if call in after.calls]
    for call in twice:
        if call.node not in report.repeated:
            report.repeated.append(call.node)
        first, second = before.calls[call], after.calls[call]
        if first and second and _by_content(first) != _by_content(second) and call.node not in report.differing:
            report.differing.append(call.node)
            who = f"the router of {call.node!r}" if call.is_router else repr(call.node)
            report.problems.append(f"{who} ran twice, and gave {storable(first, 200)}, then {storable(second, 200)}")
    return tuple(sorted({call.node for call in twice}))


def _by_content(value: object) -> object:
    """The JSON value without the ids of blobs, which are random. Their digests still tell them apart."""
    match value:
        case str():
            return ID.sub(ID_PREFIX, value)
        case list():
            return [_by_content(each) for each in value]
        case dict():
            return {key: _by_content(each) for key, each in value.items()}
    return value


def _difference(expected: Mapping[str, object], found: Mapping[str, object]) -> str | None:
    for key in {**expected, **found}:
        if key not in expected or key not in found or expected[key] != found[key]:
            now, usually = (storable(repr(each[key]), 200) if key in each else "missing" for each in (found, expected))
            return f"{key} was {now} instead of {usually}"
    return None


class _Crash(BaseException):
    """Simulates the death of the process. It is no `Exception`, so nothing handles it."""


class _CrashingCheckpointer:
    """A checkpointer that crashes just before the first save at which no earlier run has crashed.

    A save is identified by the work whose state it changes. Its number would not do, because nodes that finish
    together share one save.
    """

    def __init__(self, storage: Checkpointer, tried: set[Hashable]) -> None:
        self._storage = storage
        self._tried = tried
        self._unfinished: set[Hashable] = {"the first save"}

    def load(self, thread_id: str) -> Checkpoint | None:
        return self._storage.load(thread_id)

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        unfinished = _unfinished(document.read(text))
        if untried := self._unfinished - unfinished - self._tried:
            self._tried |= untried
            raise _Crash
        self._unfinished = unfinished
        return self._storage.save(thread_id, text, expected)


def _unfinished(record: Record) -> set[Hashable]:
    """The state of the unfinished work of a run and of its children."""
    own: set[Hashable] = {
        (work.identity, work.stage, work.phase, work.attempt, work.steps, len(work.waits), len(work.sending))
        for work in record.every(record.work)
        if work.phase not in ("done", "failed")
    }
    return own.union(*map(_unfinished, saved_children(record)))
