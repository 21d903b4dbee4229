"""Merges a wave's outputs into the state, all together or not at all."""

from __future__ import annotations

from wavegraph.engine.core import state
from wavegraph.engine.core.reduction import reduce
from wavegraph.engine.core.step import Step
from wavegraph.model.rows import GRAPH, Scope, Work
from wavegraph.model.state import Ref, is_private
from wavegraph.model.topology import Reducer


def merge(step: Step, scope: Scope, works: list[Work]) -> bool:
    """Apply the outputs to the state. If they collide, set the scope's error, change nothing else, and return False."""
    reducers, scope.growing = step.graph(scope).reducers, {}
    writers: dict[str, dict[str, Ref]] = {}
    for work in works:
        for key, ref in (work.output or {}).items():
            writers.setdefault(key, {})[work.node] = ref
    replacers = {key: work.node for work in works for key in work.replaced}
    if _collide(scope, writers, reducers, replacers):
        return False

    changes: dict[str, Ref] = {}
    added: dict[str, Ref] = {}
    for key, nodes in writers.items():
        refs = list(nodes.values())
        if key not in reducers or key in replacers:
            [changes[key]] = refs
            continue
        try:
            changes[key] = reduce(step, reducers[key], step.record.refs(scope.state).get(key, "null"), refs)
            if scope.parent:
                added[key] = reduce(step, reducers[key], scope.added.get(key, "null"), refs)
        except (OverflowError, ValueError):
            scope.errors[GRAPH] = f"the sum at {key!r} is too large for JSON"
            scope.collided = list(nodes)
            return False
    scope.added = {key: ref for key, ref in (scope.added | added).items() if key not in replacers}
    state.patch(step, scope, changes)
    for key in changes:
        if is_private(key) and key not in step.run.private:
            step.run.private.append(key)
    return True


def _collide(
    scope: Scope, writers: dict[str, dict[str, Ref]], reducers: dict[str, Reducer], replacers: dict[str, str]
) -> bool:
    """Whether several nodes wrote a key that has no reducer, or that one of them replaced. If so, record that."""
    exclusive = (key for key in writers if key not in reducers or key in replacers)
    if shared := {key: list(writers[key]) for key in exclusive if len(writers[key]) > 1}:
        key, (first, second, *_) = next(iter(shared.items()))
        if replacer := replacers.get(key):
            other = second if first == replacer else first
            scope.errors[GRAPH] = f"{replacer!r} replaced {key!r}, which {other!r} wrote too"
        else:
            scope.errors[GRAPH] = f"{first!r} and {second!r} both wrote {key!r}"
        scope.collided = list(dict.fromkeys(node for nodes in shared.values() for node in nodes))
    return bool(shared)
