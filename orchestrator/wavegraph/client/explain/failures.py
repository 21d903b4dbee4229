"""Findings about what went wrong in a run. A failure is reported in the innermost subgraph that knows its cause."""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.client.explain.findings import MOST_OF_A_KIND, Finding, more
from wavegraph.client.explain.survey import Frame, Survey, WorkView, finding_for, grouped, subject
from wavegraph.model.rows import ENDED, GRAPH, Failure
from wavegraph.model.text import counted, storable
from wavegraph.model.topology import START

_LONGEST_ERROR = 500


def findings(survey: Survey) -> Iterator[Finding]:
    yield from _failures(survey)
    for frame in survey.frames:
        yield from _graph_errors(survey, frame)
    if survey.run.status in ENDED:
        leaves = (view for view in survey.views if view.work.items is None and view.work.child is None)
        stopped = [view for view in leaves if view.work.phase == "idle"]
        is_cancelled = survey.run.status == "cancelled"
        remedy = survey.advise_retry("Finished work stands. To go on from there: {}.") if is_cancelled else ""
        if stopped:
            text = f"{subject(stopped, 'was', 'were')} stopped unfinished."
            yield finding_for(stopped, "stopped", text, remedy)
        elif is_cancelled:
            yield Finding("stopped", "No node was in progress.", remedy)


def _failures(survey: Survey) -> Iterator[Finding]:
    reported_inside = {frame.owner.work.key for frame in survey.frames if frame.owner and frame.scope.status in ENDED}
    failed = [
        view
        for view in survey.views
        if view.work.failure and view.work.phase in ("done", "failed") and view.work.key not in reported_inside
    ]
    failed = [view for view in failed if not view.frame.scope.is_handler]  # `handlers` reports those.
    for views in grouped(failed, _group_key).values():
        first = views[0]
        failure = first.work.failure or Failure("")
        error = storable(failure.message, _LONGEST_ERROR)
        if first.work.node == START:
            remedy = "Submit it again with an input that fits."
            yield finding_for(views, "failed", f"{subject(views, 'failed')}: {error}", remedy)
            continue
        what = "failed" if first.work.output is None else "ran, but the router failed"
        what += f" after {counted(first.work.attempt, 'attempt')}" if first.work.attempt > 1 else ""
        text = f"{subject(views, what)}{f', as {first.name!r} did' if views[1:] else ''}: {error}"
        if first.is_handled:
            remedy = f"Its on_error node, {first.spec.on_error!r}, took over."
            if survey.run.status in ENDED and first.frame.owner is None:
                remedy += survey.advise_retry(" To run it again all the same: {}.", "--node", first.work.node)
            yield finding_for(views, "handled", text, remedy)
        elif first.work.items and first.work.items.failed:  # Its items are reported next, with tracebacks.
            yield finding_for(views, "failed", text)
        else:
            remedy = survey.advise_retry("Once the cause is fixed: {}. Only what failed runs again.")
            yield finding_for(views, "failed", text, remedy if survey.run.status in ENDED else "", failure.traceback)


def _group_key(view: WorkView) -> tuple[object, ...]:
    """Group a map's items by the type of their error, and other nodes by its whole message."""
    failure = view.work.failure or Failure("")
    if view.is_in_map:
        return view.base_name, failure.type, view.is_handled
    return failure.message, view.spec.on_error, view.work.output is None


def _graph_errors(survey: Survey, frame: Frame) -> Iterator[Finding]:
    scope, inside = frame.scope, f"Inside {frame.owner.name!r}, " if frame.owner else ""
    for name in scope.limited:
        spec = frame.graph.specs.get(name)
        text = f"{frame.name(name)!r} was due again, but has had its max_visits={spec.max_visits if spec else '?'}."
        remedy = survey.advise_retry("If the loop needs more laps, raise that, deploy, then {}.")
        yield Finding("exhausted", text, remedy, [frame.name(name)], 1)
    error = scope.errors.get(GRAPH)
    if error and scope.collided:
        fix = "Give each node a key of its own, or the key a reducer"
        if any(view.work.replaced for view in survey.views if view.frame is frame and view.work.node in scope.collided):
            fix = "Add an edge, so that the Replace comes in a later wave than the other write"
        remedy = survey.advise_retry(fix + ", deploy, then {}.")
        names = [frame.name(name) for name in scope.collided]
        yield Finding(
            "failed", f"{inside}{error}, so wave {scope.waves} was not merged.", remedy, names[:3], len(names)
        )
    elif error and not (scope.prelude == [START] and not scope.pending):  # `_failures` reports bad input.
        text = f"{inside}{error}." if inside else f"The run was stopped with work left: {error}."
        yield Finding("exhausted", text, survey.advise_retry("A retry counts it afresh: {}."))
    stalls = scope.stalls if scope.status in ENDED else []
    for stall, name in zip(stalls[:MOST_OF_A_KIND], scope.stalled, strict=False):
        remedy = survey.advise_retry("Fix the graph, deploy, then {}.") if scope.status == "stalled" else ""
        yield Finding("stalled", inside + stall, remedy, [frame.name(name)], 1)
    if rest := stalls[MOST_OF_A_KIND:]:
        yield more("stalled", len(rest))
