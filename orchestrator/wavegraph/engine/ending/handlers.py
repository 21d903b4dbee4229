"""A handler is an undo or the graph's `on_end`. It runs as a node of its own, such as `charge:undo`, outside any wave.

So attempts, journals, waits, events and spans need no rule for it. The scope of the visit that it undoes may be gone,
so it gets a scope to itself, which has the same path and items.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.model.commands import Task, UndoneVisit
from wavegraph.model.rows import Place, Scope, Snapshot, Work


def create(step: Step, name: str, identity: str, snapshot: Snapshot, inside: Sequence[Place] = ()) -> Work:
    """Make the work of a handler, for the caller to begin. The `errors` in its state say why the graph has ended."""
    snapshot = replace(snapshot, errors=step.record.put(step.record.root.errors))
    scope = Scope(step.run.scopes, identity, snapshot, path=[place.node for place in inside])
    step.run.scopes += 1
    if items := [place.item for place in inside if place.item is not None]:
        *scope.outer_items, scope.item = items
    step.record.scopes[str(scope.id)] = scope
    return Work(scope.id, name, identity, snapshot)


def add_inputs(step: Step, work: Work, task: Task) -> None:
    """Tell a handler's task about the visit that it undoes, or about the result."""
    if work.undoes is not None:
        entry = step.record.undo_entries[str(work.undoes)]
        task.undoes, task.output = UndoneVisit(entry.places[-1].node, entry.identity, entry.steps), entry.output
        task.replaced = entry.replaced
    elif step.run.on_end:
        task.output = {"": step.run.on_end.summary}


def forget(step: Step, work: Work) -> None:
    tree.forget(step.record, work)
    del step.record.scopes[str(work.scope)]
