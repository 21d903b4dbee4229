"""Findings about a run that has yet to start, because it waits for its turn in a series or for its `start_at`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.explain.findings import Finding
from wavegraph.client.explain.survey import Survey
from wavegraph.client.phrases import command
from wavegraph.exceptions import UnknownRun
from wavegraph.model.text import counted


def findings(cluster: ClusterStore, survey: Survey) -> Iterator[Finding]:
    run = survey.run
    if not run.pending or (run.scopes and not run.pending.is_waiting):
        return
    if run.series is not None and run.pending.needs_turn:
        yield _turn(cluster, run.series, run.uid)
    if run.start_at is not None and (run.start_at > survey.now or not run.pending.needs_turn):
        text = f"Its start_at comes {survey.until(run.start_at)}."
        yield Finding("start_at", text, f"To call it off: {command('cancel', run.id)}.")


def _turn(cluster: ClusterStore, series: str, uid: str) -> Finding:
    place = cluster.series.place(series, uid)
    with suppress(UnknownRun):
        if place.ahead and place.first:
            first = cluster.runs.summary(place.first)
            status = "has yet to start" if first.status == "running" and not first.seq else f"is {first.status}"
            text = (
                f"It waits for its turn in the series {series!r}, behind {counted(place.ahead, 'run')}. "
                f"The first in line is {first.id!r}, which {status}."
            )
            return Finding("turn", text, f"See what that one waits for: {command('explain', first.id)}.")
    cause = "the code of a cancelled node to stop, for at most one lease" if place.is_stopping else "a coordinator"
    return Finding("turn", f"It is next in the series {series!r}, and waits for {cause}.")
