"""The ready rule: who is in the next wave."""

from __future__ import annotations

from wavegraph.engine import spans
from wavegraph.engine.context import Step
from wavegraph.engine.settled import Holds
from wavegraph.model.rows import Marks, Scope
from wavegraph.model.topology import START


def fire(step: Step, scope: Scope, sources: list[str]) -> None:
    """Fire the static edges of nodes that succeeded."""
    targets = step.graph(scope).wiring.targets
    arrivals: dict[str, list[str]] = {}
    for source in sources:
        fed = targets.get(source, [])  # a mended graph may have dropped a node that has finished
        spans.transitions(step, scope, source, fed, "edge")
        for target in fed:
            arrivals.setdefault(target, []).append(source)
    step.record.load_marks(scope, sources, arrivals)
    repeats = set()
    for source in sources:
        if source != START:
            marks = step.record.marks_of(scope, source)
            if marks.succeeded:
                repeats.add(source)
            marks.succeeded = True
    for target, origins in arrivals.items():
        marks = step.record.marks_of(scope, target)
        marks.fired += origins
        marks.fresh += origins
        if not repeats.isdisjoint(origins):  # only then can one be listed twice, and a wide join's is long
            marks.fired, marks.fresh = list(dict.fromkeys(marks.fired)), list(dict.fromkeys(marks.fresh))
    scope.fed = list(dict.fromkeys(scope.fed) | arrivals)


def next_wave(step: Step, scope: Scope) -> list[str]:
    """Every node that was jumped to or whose join is satisfied, less those that have had all their visits."""
    graph = step.graph(scope)
    picked, _, _ = _survey(step, scope)
    names, owed = [], set(scope.owed)
    for name in graph.in_order(picked):
        if name in owed or step.record.marks_of(scope, name).visits < graph.specs[name].max_visits:
            names.append(name)
        else:
            _leave_out(step, scope, name)
    return names


def missing(step: Step, scope: Scope) -> dict[str, list[str]]:
    """What each fed node that may not run is missing."""
    graph = step.graph(scope)
    _, short, held = _survey(step, scope)
    absent = {name: sorted(graph.wiring.inputs[name].difference(marks.fired)) for name, marks in short.items()}
    return absent | held


def _survey(step: Step, scope: Scope) -> tuple[set[str], dict[str, Marks], dict[str, list[str]]]:
    """The nodes that may run now, the `all` joins that are short of an input, and who holds the settled ones."""
    graph = step.graph(scope)
    step.record.load_marks(scope, scope.fed, scope.jumps, scope.owed)
    due = set(scope.owed)
    settling: set[str] = set()
    short: dict[str, Marks] = {}
    for name in scope.jumps:
        (settling if graph.specs[name].join == "settled" else due).add(name)
    for name in scope.fed:
        join, inputs, marks = graph.specs[name].join, graph.wiring.inputs[name], step.record.marks_of(scope, name)
        if join == "all" and (len(marks.fired) < len(inputs) or not inputs.issubset(marks.fired)):  # counting is quick
            short[name] = marks  # even if it is due by a jump, which `max_steps` may hold back
        else:
            (settling if join == "settled" else due).add(name)
    settling -= due
    if not settling:
        return due, short, {}

    waiting = {*short, *settling} - due
    stopped = {*scope.failed, *scope.limited} - waiting
    holds = Holds(graph.wiring, firm=due | stopped, waiting=waiting)
    held = {name: held_by for name in settling if (held_by := holds.last_nodes_before(name))}
    return due | settling.difference(held), short, held


def _leave_out(step: Step, scope: Scope, name: str) -> None:
    marks = step.record.marks_of(scope, name)
    marks.held_edges, marks.fresh = list(dict.fromkeys(marks.held_edges + marks.fresh)), []
    marks.held_jump |= name in scope.jumps
    scope.fed = [each for each in scope.fed if each != name]
    scope.jumps = [each for each in scope.jumps if each != name]
    if name not in scope.limited:
        scope.limited.append(name)
        scope.own_errors[name] = scope.errors.get(name, "")
    limit = f"max_visits={step.graph(scope).specs[name].max_visits} reached"
    scope.errors[name] = f"{scope.own_errors[name]}; {limit}" if scope.own_errors[name] else limit
