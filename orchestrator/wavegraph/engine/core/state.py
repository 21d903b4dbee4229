"""A scope's state is a log of patches, so a wave writes only the keys that it set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from wavegraph.model.rows import Scope, Snapshot
from wavegraph.model.state import Ref

if TYPE_CHECKING:
    from wavegraph.engine.core.step import Step

_SLACK = 16


def patch(step: Step, scope: Scope, changes: Mapping[str, Ref]) -> None:
    """Apply changes. Once the patches are larger than the state, it is written whole, which keeps reads short."""
    if not changes:
        return
    scope.slack -= len(changes)
    if scope.slack < 0:
        write_whole(step, scope, {**step.record.refs(scope.state), **changes})
    else:
        scope.state = Snapshot(scope.id, scope.state.base, scope.state.top + 1, step.now)
        step.record.patches[f"{scope.id}/{scope.state.top}"] = dict(changes)


def write_whole(step: Step, scope: Scope, refs: Mapping[str, Ref]) -> None:
    top = scope.state.top + 1
    scope.state = Snapshot(scope.id, base=top, top=top, taken=step.now)
    scope.slack = len(refs) + _SLACK
    step.record.patches[f"{scope.id}/{top}"] = dict(refs)


def snapshot(step: Step, scope: Scope) -> Snapshot:
    """What a node that starts now will see."""
    return replace(scope.state, errors=step.record.put(scope.errors)) if scope.errors else scope.state
