"""Says which node waits for what, why that never came, and what would fix it."""

from __future__ import annotations

from collections import deque

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.rows import Scope
from wavegraph.model.topology import Topology

_INPUTS_NAMED = 5


def explain(graph: Topology, scope: Scope, ran: set[str], name: str) -> str:
    missing = scope.waiting[name]
    causes = [_cause(graph, scope, ran, source) for source in missing[:_INPUTS_NAMED]]
    waits = "; and for ".join(f"{source!r}, {cause}" for source, (cause, _) in zip(missing, causes, strict=False))
    if len(missing) > _INPUTS_NAMED:
        waits += f"; and for {len(missing) - _INPUTS_NAMED} more"
    text = f"{name!r} {'did not run again' if name in ran else 'never ran'}: it waits for {waits}."
    if graph.specs[name].join == "all" and any(is_choice for _, is_choice in causes):
        text += ' If the inputs that do arrive should be enough, declare it with join="settled".'
    return text


def _cause(graph: Topology, scope: Scope, ran: set[str], source: str) -> tuple[str, bool]:
    """The nearest reason upstream why `source` did not fire, and whether that is a branch that was not taken."""
    seen = {source}
    upstream = deque([source])
    while upstream:
        node = upstream.popleft()
        subject = "which" if node == source else f"which comes after {node!r}, which"
        if node in scope.failed or node in scope.handled:
            return f"{subject} failed", False
        if node in scope.limited:
            return f"{subject} reached its max_visits", False
        if node in scope.waiting:
            return f"{subject} is waiting too", False
        for before in wiring_of(graph).paths_into[node]:
            spec = graph.specs.get(before)
            if spec and before in ran and before not in scope.failed and node in spec.jumps:
                if node == spec.on_error:
                    return f"{subject} runs only if {before!r} fails", True
                return f"{subject} {before!r} did not route to", True
            if before not in seen:
                seen.add(before)
                upstream.append(before)
    return "which nothing leads to from START", True
