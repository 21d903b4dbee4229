"""How outputs are added to a key that has a reducer, and when they cannot be."""

from __future__ import annotations

from collections.abc import Sequence

from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.model.facts import Succeeded
from wavegraph.model.formats import SEGMENTS
from wavegraph.model.rows import Failure, Scope, Work
from wavegraph.model.state import Ref
from wavegraph.model.topology import Reducer
from wavegraph.values.encoding import dumps
from wavegraph.values.reducers import combine, misfit
from wavegraph.values.segments import Segments, joined_size

_SMALL_BYTES = 4_096
"""A value up to this size is stored whole, which takes less than its segments would."""


def check(step: Step, work: Work, fact: Succeeded, *, is_final: bool) -> Failure | None:
    """Check the type and size of what an output adds to keys with a reducer. Returns the failure, if there is one.

    If the output `is_final`, its size counts when the other outputs of the wave are checked.
    """
    scope, record, output, growth = step.scope_of(work), step.record, fact.output, dict[str, int]()
    for key, reducer in step.graph(scope).reducers.items():
        if key not in output:
            continue
        if key in fact.replaced:  # The old value plays no part, but later additions must fit the new one.
            if problem := misfit(key, reducer, record.type_of(output[key])):
                return Failure.of("TypeError", problem)
            continue
        before = record.refs(scope.state).get(key, "null")
        subject = f"with the output of {work.node!r}, {key!r} would take"
        if reducer != "sum" and scope.in_wave:  # A router that runs again has an output that is merged already.
            old_size = 0 if before == "null" else record.size(before)
            growth[key] = joined_size([scope.growing.get(key, old_size), record.size(output[key])])
        failure = step.too_large(subject, growth.get(key, 0))
        if failure and reducer == "append":  # This comes first, because a value has to be read to learn its type.
            return failure
        for ref in (output[key], *([] if before == "null" else [before])):
            if problem := misfit(key, reducer, record.type_of(ref)):
                return Failure.of("TypeError", problem)
        if failure:  # A merge may fit after all, if some of its entries only overwrite others.
            growth[key] = _merged_size(step, scope, key, [before, output[key]])
            if failure := step.too_large(subject, growth[key]):
                record.forget_value(output[key])
                return failure
    if is_final:
        scope.growing |= growth
    return None


def reduce(step: Step, reducer: Reducer, base: Ref, additions: Sequence[Ref]) -> Ref:
    """Store the value that the additions make of `base`."""
    record = step.record
    if reducer != "sum" and base != "null" and (old_size := record.size(base)) > _SMALL_BYTES:
        root = record.segments(base) or Segments(reducer, [(0, base)], base_size=old_size)
        size = joined_size([old_size, *map(record.size, additions)])
        # A merge may keep overwriting its entries. Storing it whole whenever it has doubled drops the old ones.
        is_bloated = reducer == "merge" and size > min(2 * root.base_size, step.options.max_value_bytes)
        if not is_bloated and step.use(SEGMENTS):
            return record.put_segments(root, additions, size)
    return record.put(combine(reducer, map(record.value, [base, *additions])))


def _merged_size(step: Step, scope: Scope, key: str, refs: list[Ref]) -> int:
    """The exact bytes of `refs` merged with what the wave's finished nodes have set at `key`."""
    done = (work.output or {} for work in tree.current_work(step.record, scope) if work.phase == "done")
    refs[1:1] = [output[key] for output in done if key in output]
    return len(dumps(combine("merge", map(step.record.value, refs))))
