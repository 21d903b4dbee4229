"""Findings about the waits on `ctx`. Every kind gets one; a kind that has more to say is listed in `WORDING`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.explain.findings import Finding
from wavegraph.client.explain.signals import held_signals, how_to_send
from wavegraph.client.explain.survey import Survey, WorkView, finding_for, subject
from wavegraph.client.phrases import command
from wavegraph.model.asks import CeleryTask, ChildAsk, ContextAsk, Receive
from wavegraph.model.outbox import Link
from wavegraph.model.rows import Wait
from wavegraph.store.children import Children

_MOST_WAITS_READ = 5_000


class Words(NamedTuple):
    text: str
    """What follows the sentence that names the node, its call, and how long it has waited."""
    remedy: str = ""


def timeout_words(cluster: ClusterStore, survey: Survey, wait: Wait) -> Words:
    return Words("It has no timeout." if wait.due is None else f"It times out {survey.until(wait.due)}.")


def _sleep_words(cluster: ClusterStore, survey: Survey, wait: Wait) -> Words:
    return Words(f"It wakes {survey.until(wait.due or 0)}.")


def _receive_words(cluster: ClusterStore, survey: Survey, wait: Wait) -> Words:
    text = timeout_words(cluster, survey, wait).text + held_signals(survey.record)
    if cluster.runs.inbox(survey.run.uid).is_signal:  # It may be this one, and a second would be kept for later.
        return Words(text)
    return Words(text, how_to_send(survey.run.id, cast(Receive, wait.ask)))


def _task_words(cluster: ClusterStore, survey: Survey, wait: Wait) -> Words:
    watch = survey.record.watches.peek(cast(CeleryTask, wait.ask).task_id)
    timeout = timeout_words(cluster, survey, wait).text if wait.due else "Its time is up, and one more poll decides."
    if watch and watch.problem:
        return Words(f"The last poll failed: {watch.problem}. {timeout}", "The log of wavegraph's workers has more.")
    state = watch.state if watch else "PENDING"
    remedy = "To Celery, a task that is queued, running or lost is PENDING. Look for its id in your workers' logs."
    return Words(f"Its state is {state}. {timeout}", remedy if state == "PENDING" else "")


def _child_words(cluster: ClusterStore, survey: Survey, wait: Wait) -> Words:
    child = cast(ChildAsk, wait.ask).run_id
    status = Children(cluster.database).child(Link(survey.run.uid, wait.ask.id)).status
    if status is None:
        return Words(f"A coordinator has yet to start its child run {child!r}, or to report on it.")
    return Words(f"Its child run {child!r} is {status}.", f"To look into that: {command('explain', child)}.")


WORDING: dict[str, Callable[[ClusterStore, Survey, Wait], Words]] = {
    "sleep": _sleep_words,
    "receive": _receive_words,
    "task": _task_words,
    "call": _child_words,
    "spawn": _child_words,
}


def findings(cluster: ClusterStore, survey: Survey) -> Iterator[Finding]:
    """One finding for each node and kind of wait. Of several waits, it describes the one that is due first."""
    groups: dict[tuple[str, str], list[tuple[WorkView, Wait]]] = {}
    for view, wait in sorted(_open_waits(survey), key=lambda each: (each[1].due or math.inf, each[1].opened)):
        groups.setdefault((view.base_name, wait.ask.kind), []).append((view, wait))
    for (_, kind), group in groups.items():
        views, (first, wait) = list({view.work.key: view for view, _ in group}.values()), group[0]
        who = f"{subject(views)} are waiting. {first.name!r}" if views[1:] else subject(views)
        call = cast(ContextAsk, wait.ask).signature.text
        words = WORDING.get(kind, timeout_words)(cluster, survey, wait)
        text = f"{who} has waited in {call} for {survey.ago(wait.opened)}. {words.text}"
        yield finding_for(views, "wait", text, words.remedy)


def _open_waits(survey: Survey) -> Iterator[tuple[WorkView, Wait]]:
    """If there are too many waits to read, it reads the latest of each visit, which are the likeliest to be open."""
    views = [view for view in survey.views if view.work.phase == "asking"]
    latest = [(view, key) for view in views for key in view.work.waits[-(_MOST_WAITS_READ // len(views) + 1) :]]
    survey.record.waits.load(key for _, key in latest)
    for view, key in latest:
        wait = survey.record.waits.peek(key)
        if wait and wait.closed is None and isinstance(wait.ask, ContextAsk):
            yield view, wait
