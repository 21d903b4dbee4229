"""What has gone wrong in a run, told at the innermost place that knows why."""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.client.explain.findings import MOST_OF_A_KIND, Finding, more
from wavegraph.client.explain.survey import Place, Spot, Survey, about, grouped, is_handled, subject
from wavegraph.client.wording import command
from wavegraph.model.rows import ENDED, GRAPH, Failure
from wavegraph.model.text import counted, storable
from wavegraph.model.topology import START

_LONGEST_ERROR = 500


def findings(survey: Survey) -> Iterator[Finding]:
    yield from _failures(survey)
    for place in survey.places:
        yield from _of_the_graph(survey, place)
    if survey.run.status in ENDED:
        stopped = [spot for spot in survey.spots if spot.work.phase == "idle" and not _has_parts(spot)]
        remedy = f"Finished work stands. To go on from there: {_retry(survey)}."
        if stopped:
            text = f"{subject(stopped, 'was', 'were')} stopped unfinished."
            yield about(stopped, "stopped", text, remedy if survey.run.status == "cancelled" else "")
        elif survey.run.status == "cancelled":
            yield Finding("stopped", "No node was in progress.", remedy)


def _failures(survey: Survey) -> Iterator[Finding]:
    told_inside = {place.owner.work.key for place in survey.places if place.owner and place.scope.status in ENDED}
    failed = [
        spot
        for spot in survey.spots
        if spot.work.failure and spot.work.phase in ("done", "failed") and spot.work.key not in told_inside
    ]
    for spots in grouped(failed, _likeness).values():
        first = spots[0]
        failure = first.work.failure or Failure("")
        error = storable(failure.message, _LONGEST_ERROR)
        if first.work.node == START:
            remedy = "Submit it again with an input that fits."
            yield about(spots, "failed", f"{subject(spots, 'failed')}: {error}", remedy)
            continue
        what = "failed" if first.work.output is None else "ran, but the router failed"
        what += f" after {counted(first.work.attempt, 'attempt')}" if first.work.attempt > 1 else ""
        text = f"{subject(spots, what)}{f', as {first.name!r} did' if spots[1:] else ''}: {error}"
        if is_handled(first):
            remedy = f"Its on_error node, {first.spec.on_error!r}, took over."
            if survey.run.status in ENDED and first.place.owner is None:
                remedy += f" To run it again all the same: {_retry(survey, '--node', first.work.node)}."
            yield about(spots, "handled", text, remedy)
        elif first.work.items and first.work.items.failed:  # its items follow, each kind with its traceback
            yield about(spots, "failed", text)
        else:
            remedy = f"Once the cause is mended: {_retry(survey)}. Only what failed runs again."
            yield about(spots, "failed", text, remedy if survey.run.status in ENDED else "", failure.traceback)


def _likeness(spot: Spot) -> tuple[object, ...]:
    """Items are alike if they raise the same type. Other nodes must agree to the letter."""
    message = spot.work.failure.message if spot.work.failure else ""
    if spot.is_one_of_many:
        return spot.family, message.partition(":")[0], is_handled(spot)
    return message, spot.spec.on_error, spot.work.output is None


def _of_the_graph(survey: Survey, place: Place) -> Iterator[Finding]:
    scope, inside = place.scope, f"Inside {place.owner.name!r}, " if place.owner else ""
    mend = f"deploy, then {_retry(survey)}."
    for name in scope.limited:
        spec = place.graph.specs.get(name)
        text = f"{place.name(name)!r} was due again, but has had its max_visits={spec.max_visits if spec else '?'}."
        yield Finding("exhausted", text, f"If the loop needs more laps, raise that, {mend}", [place.name(name)], 1)
    error = scope.errors.get(GRAPH)
    if error and scope.collided:
        remedy = f"Give each node a key of its own, or the key a reducer, {mend}"
        names = [place.name(name) for name in scope.collided]
        yield Finding(
            "failed", f"{inside}{error}, so wave {scope.waves} was not merged.", remedy, names[:3], len(names)
        )
    elif error and not (scope.prelude == [START] and not scope.pending):  # a refused input is told as a failure
        text = f"{inside}{error}." if inside else f"The run was stopped with work left: {error}."
        yield Finding("exhausted", text, f"A retry counts it afresh: {_retry(survey)}.")
    stalls = scope.stalls if scope.status in ENDED else []
    for stall in stalls[:MOST_OF_A_KIND]:
        names = [place.name(name) for name in scope.waiting if stall.startswith(repr(name))]
        remedy = f"Mend the graph, {mend}" if scope.status == "stalled" else ""
        yield Finding("stalled", inside + stall, remedy, names, 1)
    if rest := stalls[MOST_OF_A_KIND:]:
        yield more("stalled", len(rest))


def _has_parts(spot: Spot) -> bool:
    return spot.work.items is not None or spot.work.child is not None


def _retry(survey: Survey, *options: str) -> str:
    return command("retry", survey.run.id, *options)
