"""A graph's `carry` keys pass from a run that ended as "done" to the next. They pass as refs, so none is copied."""

from __future__ import annotations

from collections.abc import Mapping

from wavegraph.engine.core.reduction import reduce
from wavegraph.engine.core.step import Step
from wavegraph.model.formats import SEGMENTS
from wavegraph.model.state import SEGMENTED, Ref
from wavegraph.model.topology import Reducer, Topology
from wavegraph.values.record import Record
from wavegraph.values.reducers import misfit


class Misfit(Exception):
    """An input cannot be added to what is carried. The text is the run's error."""


def first_state(step: Step, given: Mapping[str, Ref]) -> dict[str, Ref]:
    """The carried keys with the input applied: it is added to those that have a reducer, and replaces the others."""
    graph, refs = step.topology, dict(given)
    for key, carried in step.run.carried.items():
        if key not in graph.carry:
            continue
        if carried.startswith(SEGMENTED):
            step.require(SEGMENTS)
        if key not in graph.reducers:
            refs.setdefault(key, carried)
        elif given.get(key, "null") == "null":
            refs[key] = carried
        elif carried != "null":
            refs[key] = _added(step, key, graph.reducers[key], carried, given[key])
    return refs


def handed_on(graph: Topology, record: Record) -> dict[str, Ref]:
    """What a run that is done leaves for the next. It keeps the keys that only another version of its graph carries."""
    others = {key: ref for key, ref in record.run.carried.items() if key not in graph.carry}
    return others | {key: ref for key, ref in record.refs(record.root.state).items() if key in graph.carry}


def _added(step: Step, key: str, reducer: Reducer, carried: Ref, addition: Ref) -> Ref:
    for whose, ref in (("the carried", carried), ("the input's", addition)):
        if problem := misfit(key, reducer, step.record.type_of(ref)):
            raise Misfit(f"TypeError: {whose} {problem}")
    try:
        ref = reduce(step, reducer, carried, [addition])
    except (OverflowError, ValueError):
        raise Misfit(f"the sum at {key!r} is too large for JSON") from None
    if failure := step.too_large(f"with the input, the carried {key!r} would take", step.record.size(ref)):
        raise Misfit(failure.message)
    return ref
