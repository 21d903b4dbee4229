"""Why a run is where it is, and what to do about it.

survey          finds the run's unfinished and failed work, at any depth, in a bounded number of reads
waits           says what the unfinished work waits for
starting        does so for a run that has yet to start
context_waits   does so for the waits on `ctx`, such as a sleep
signals         adds how to send the signal that a node waits for
failures        says what went wrong
handlers        says how the undoing and `on_end` stand
findings        defines the result, and its text
"""

from __future__ import annotations

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.explain import failures, handlers, waits
from wavegraph.client.explain.findings import Explanation, Finding, abridged
from wavegraph.client.explain.survey import Survey
from wavegraph.client.phrases import command, duration
from wavegraph.exceptions import DamagedRecord
from wavegraph.model.rows import ENDED
from wavegraph.model.text import counted
from wavegraph.store.runs import RunSummary, moment
from wavegraph.values.encryption import MissingKey

__all__ = ["Explanation", "Finding", "explain"]


def explain(cluster: ClusterStore, uid: str) -> Explanation:
    summary = cluster.runs.summary(uid)
    try:
        return _explain(cluster, uid, summary)
    except DamagedRecord as error:
        remedy = "Give this process that key." if isinstance(error, MissingKey) else "No other run is affected."
        finding = Finding("damaged", f"Its record cannot be read: {error}", remedy)
        headline = f"Run {summary.id!r} of {summary.graph!r} shows as {summary.status}."
        return Explanation(summary.id, summary.graph, None, summary.status, 0, headline, [finding])


def _explain(cluster: ClusterStore, uid: str, summary: RunSummary) -> Explanation:
    stored = cluster.runs.glance(uid)
    if stored.fault:
        text = f"Coordinators gave up on it, because each try to advance it raised {stored.fault}"
        remedy = f"Their logs have the traceback. Once the cause is gone: {command('retry', summary.id)}."
        headline = f"Run {summary.id!r} of {summary.graph!r} has failed, through no fault of its nodes."
        return Explanation(summary.id, summary.graph, None, "failed", 0, headline, [Finding("damaged", text, remedy)])

    run = stored.record.run
    is_superseded = stored.status in ENDED and run.series is not None and not cluster.series.is_latest(run.series, uid)
    topology = cluster.catalog.topology(run.version)
    survey = Survey(topology, stored.record, cluster.database.now(), is_superseded=is_superseded)
    findings = [] if stored.status in ENDED else list(waits.findings(cluster, survey, stored.status))
    if stored.status in ENDED or run.status not in ENDED:  # Otherwise a pending retry will clear the failures.
        findings = [*handlers.findings(survey), *findings]
        findings += handlers.without_stale_advice(survey, failures.findings(survey))
    if survey.has_withheld_a_retry:
        text = f"A later run has joined the series {run.series!r}, so this one cannot be retried."
        findings.append(Finding("superseded", text, f"Submit its input again{'' if run.pending else ', or fork it'}."))
    if survey.unexamined:
        findings.append(Finding("more", f"{counted(survey.unexamined, 'more task')} inside it went unexamined."))

    root = survey.frames[0].scope if survey.frames else None
    wave = root.waves if root else 0
    where = f"in wave {wave:,}" if root and root.in_wave else f"after {counted(wave, 'wave')}"
    elapsed = duration((moment(survey.now) - summary.changed).total_seconds())
    state = {
        "running": f"has been running for {elapsed}, and is {where}" if wave else f"was accepted {elapsed} ago",
        "paused": f"has been paused for {elapsed}, {where}",
        "done": f"finished {elapsed} ago, {where}",
        "cancelled": f"was cancelled {elapsed} ago, {where}",
    }.get(stored.status, f"{stored.status} {elapsed} ago, {where}")
    if stored.status == run.status == "running" and run.unattended_waits and not run.busy:
        state = f"is waiting {where}"
    if stored.status == "running" and run.waits_to_start:
        state = f"was accepted {elapsed} ago, and has yet to start"
    headline = f"Run {run.id!r} of {run.graph!r} {state}."
    if run.parent:
        headline += f" It was {'called' if run.depth else 'spawned'} by the run {run.parent!r}."
    return Explanation(run.id, run.graph, run.version, stored.status, wave, headline, abridged(findings))
