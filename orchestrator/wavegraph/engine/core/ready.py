"""The ready rule: which nodes are in the next wave."""

from __future__ import annotations

from wavegraph.engine.core import spans
from wavegraph.engine.core.settled import Blockers
from wavegraph.engine.core.step import Step
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.rows import NodeState, Scope
from wavegraph.model.topology import START


def fire(step: Step, scope: Scope, sources: list[str]) -> None:
    """Fire the static edges of nodes that succeeded."""
    targets = wiring_of(step.graph(scope)).targets
    arrivals: dict[str, list[str]] = {}
    for source in sources:
        triggered = targets.get(source, [])  # A changed graph may have dropped a node that has finished.
        spans.transitions(step, scope, source, triggered, "edge")
        for target in triggered:
            arrivals.setdefault(target, []).append(source)
    step.record.load_node_states(scope, sources, arrivals)
    repeats = set()
    for source in sources:
        if source != START:
            node = step.record.node_state(scope, source)
            if node.succeeded:
                repeats.add(source)
            node.succeeded = True
    for target, origins in arrivals.items():
        node = step.record.node_state(scope, target)
        node.fired += origins
        node.unconsumed += origins
        # Only a source that has fired before can be listed twice. A wide join's lists are too long to scan each time.
        if not repeats.isdisjoint(origins):
            node.fired, node.unconsumed = list(dict.fromkeys(node.fired)), list(dict.fromkeys(node.unconsumed))
    scope.triggered = list(dict.fromkeys(scope.triggered) | arrivals)


def next_wave(step: Step, scope: Scope) -> list[str]:
    """Every node that was jumped to or whose join is satisfied, less those that have had all their visits."""
    graph = step.graph(scope)
    picked, _, _ = _classify(step, scope)
    names, retry_pending = [], set(scope.retry_pending)
    for name in graph.in_order(picked):
        if name in retry_pending or step.record.node_state(scope, name).visits < graph.specs[name].max_visits:
            names.append(name)
        else:
            _leave_out(step, scope, name)
    return names


def missing(step: Step, scope: Scope) -> dict[str, list[str]]:
    """For each triggered node that may not run yet, the inputs that it waits for."""
    graph = step.graph(scope)
    _, incomplete, blocked = _classify(step, scope)
    absent = {name: sorted(wiring_of(graph).inputs[name].difference(node.fired)) for name, node in incomplete.items()}
    return absent | blocked


def _classify(step: Step, scope: Scope) -> tuple[set[str], dict[str, NodeState], dict[str, list[str]]]:
    """The nodes that may run now, the `all` joins that lack an input, and what each settled join waits for."""
    graph = step.graph(scope)
    step.record.load_node_states(scope, scope.triggered, scope.jumps, scope.retry_pending)
    due = set(scope.retry_pending)
    settling: set[str] = set()
    incomplete: dict[str, NodeState] = {}
    for name in scope.jumps:
        (settling if graph.specs[name].join == "settled" else due).add(name)
    for name in scope.triggered:
        join, inputs, node = graph.specs[name].join, wiring_of(graph).inputs[name], step.record.node_state(scope, name)
        if join == "all" and (len(node.fired) < len(inputs) or not inputs.issubset(node.fired)):
            incomplete[name] = node  # It is listed even if a jump makes it due, since `max_steps` may keep it out.
        else:
            (settling if join == "settled" else due).add(name)
    settling -= due
    if not settling:
        return due, incomplete, {}

    waiting = {*incomplete, *settling} - due
    stopped = {*scope.failed, *scope.limited} - waiting
    blockers = Blockers(wiring_of(graph), due_or_stopped=due | stopped, waiting=waiting)
    blocked = {name: awaited for name in settling if (awaited := blockers.last_nodes_before(name))}
    return due | settling.difference(blocked), incomplete, blocked


def _leave_out(step: Step, scope: Scope, name: str) -> None:
    """Keep a node that has had all its visits out of the wave, and remember what triggered it for a retry."""
    node = step.record.node_state(scope, name)
    node.held_edges, node.unconsumed = list(dict.fromkeys(node.held_edges + node.unconsumed)), []
    node.held_jump |= name in scope.jumps
    scope.triggered = [each for each in scope.triggered if each != name]
    scope.jumps = [each for each in scope.jumps if each != name]
    if name not in scope.limited:
        scope.limited.append(name)
        scope.own_errors[name] = scope.errors.get(name, "")
    limit = f"max_visits={step.graph(scope).specs[name].max_visits} reached"
    scope.errors[name] = f"{scope.own_errors[name]}; {limit}" if scope.own_errors[name] else limit
