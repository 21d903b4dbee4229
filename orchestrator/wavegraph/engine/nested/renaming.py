"""The keys that enter and leave a subgraph: all of them, or those that its node's `inputs` and `outputs` name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from wavegraph.engine.core import state
from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.model.rows import Scope, Work
from wavegraph.model.state import Ref, is_private
from wavegraph.model.text import did_you_mean


def inputs(step: Step, work: Work) -> dict[str, Ref]:
    """The state that the work's subgraph starts on. Private keys always enter, since a run is given them by name."""
    refs, names = step.record.refs(work.snapshot), step.spec(work).inputs
    if names is None:
        return dict(refs)
    private = {key: ref for key, ref in refs.items() if is_private(key)}
    return {inner: refs[outer] for inner, outer in names.items() if outer in refs} | private


def missing_input(step: Step, work: Work) -> str:
    """What to add to a subgraph's failure if one of its `inputs` had no value, which may be the cause."""
    for inner, outer in (step.spec(work).inputs or {}).items():
        if outer not in (refs := step.record.refs(work.snapshot)):
            return f". It was given no {inner!r}, since the state has no key {outer!r}.{did_you_mean(outer, refs)}"
    return ""


def add_new_inputs(step: Step, scope: Scope) -> None:
    """Give a subgraph that has begun the `inputs` that it lacks, as it does if they have been corrected since."""
    if scope.parent is None or step.spec(parent := step.record.work[scope.parent]).inputs is None:
        return
    present = step.record.refs(scope.state)
    if new := {key: ref for key, ref in inputs(step, parent).items() if key not in present}:
        state.patch(step, scope, new)
        for work in tree.current_work(step.record, scope):
            if work.stage != "finish" and work.phase != "done":  # The others have their output already.
                work.snapshot = replace(scope.state, errors=work.snapshot.errors)


def outputs(step: Step, work: Work, child: Scope, written: Collection[str]) -> tuple[dict[str, Ref], list[str]]:
    """The output of a subgraph whose nodes set the `written` keys, and the keys in it that it replaces."""
    spec, refs, reducers = step.spec(work), step.record.refs(child.state), step.graph_of(work).reducers
    replaced_inside = {key for wave in step.record.waves_of(child) for key in wave.replaced}
    names = {key: key for key in written} if spec.outputs is None else spec.outputs
    output, replaced = {}, []
    for inner, outer in names.items():
        # The output of a map's item is a result of its own, so it updates no key of the state.
        is_update = not spec.map and inner in spec.inner_keys(outer)
        if inner not in written:
            if inner in refs and (spec.map or not (is_update or outer in reducers)):  # It is an input, or a default.
                output[outer] = refs[inner]
        elif outer not in reducers:
            output[outer] = refs[inner]
        elif inner not in replaced_inside:
            output[outer] = child.added.get(inner, refs[inner])
        else:
            output[outer] = refs[inner]
            # A subgraph that never saw the outer value has replaced only its own, which is then what it adds.
            replaced += [outer] if is_update else []
    return output, replaced
