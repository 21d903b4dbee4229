"""How a graph ended, and the result that a caller gets."""

from __future__ import annotations

from dataclasses import asdict

from wavegraph.engine.core import ready, stalls
from wavegraph.engine.core.paths import reach
from wavegraph.engine.core.step import Step, milliseconds
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.exceptions import InvalidInput, StateCollision
from wavegraph.model.formats import UNDO
from wavegraph.model.rows import GRAPH, UNDOING, Scope, Status, work_key
from wavegraph.model.state import State
from wavegraph.model.topology import START
from wavegraph.values.record import Record
from wavegraph.values.signals import receiving
from wavegraph.values.views import interrupt_of


def end(step: Step, scope: Scope) -> None:
    """Set the final status of a scope that has no next wave.

    A join that still lacks an input makes it "stalled", unless a failure that `on_error` handled explains the lack.
    """
    graph = step.graph(scope)
    scope.waiting, scope.stalls, scope.stalled = waiting(step, scope), [], []
    stalled: list[str] = []
    if scope.waiting:
        ran = {START, *(name for wave in step.record.standing_waves(scope) for name in wave.nodes)}
        skipped = {*scope.handled, *reach(wiring_of(graph).paths, scope.handled, through=lambda name: name not in ran)}
        stalled = [name for name, missing in scope.waiting.items() if not skipped.issuperset(missing)]
        if GRAPH not in scope.errors:
            scope.stalls = [stalls.explain(graph, scope, ran, name) for name in stalled]
            scope.stalled = stalled
    if scope.failed or scope.limited or GRAPH in scope.errors:
        scope.status = "failed"
    else:
        scope.status = "stalled" if stalled else "done"
    step.agenda.append(scope)


def waiting(step: Step, scope: Scope) -> dict[str, list[str]]:
    """The inputs that each triggered node still lacks, in the order of the nodes' declaration."""
    missing = ready.missing(step, scope)
    return {name: missing[name] for name in step.graph(scope).in_order(missing)}


def result(record: Record) -> State:
    """The result of a run that has ended or paused, without its private keys."""
    run, root = record.run, record.root
    if root.collided and run.status != "paused":
        raise StateCollision("; ".join(root.errors[key] for key in (GRAPH, UNDOING) if key in root.errors))
    if (
        root.prelude == [START]
        and run.status != "paused"
        and (failure := record.work[work_key(root.id, START)].failure)
    ):
        raise InvalidInput(failure.message)
    return record.public(record.refs(root.state)) | summary(record, run.status, run.ended or run.created)


def summary(record: Record, status: Status, ended: float) -> State:
    """The keys of a result that are the engine's."""
    run, root = record.run, record.root
    waves = [list(wave.nodes) for wave in record.waves_of(root)]
    undone = record.undone.many(map(str, range(run.undo.listed if run.undo else 0)))
    return {
        "errors": dict(root.errors),
        "_path": [name for wave in waves for name in wave],
        "_waves": waves,
        "_waiting": dict(root.waiting),
        "_run_id": run.id,
        "_ms": milliseconds(ended - run.created),
        "_status": status,
        "_interrupts": [_as_json(record, question) for question in run.questions],
        **({"_receiving": receiving(record)} if run.receives else {}),
    } | ({"_undone": undone} if UNDO in run.features else {})


def _as_json(record: Record, question: str) -> State:
    interrupt = interrupt_of(record, question)
    expires = interrupt.expires and interrupt.expires.isoformat()
    return asdict(interrupt) | {"scope": list(interrupt.scope), "expires": expires}
