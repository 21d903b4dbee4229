"""Records who asked for an answer, a cancel, a retry, a signal or a fork, as an event of the run."""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.model.events import RequestEvent
from wavegraph.model.requests import ForkRequest, Requester, RunAction


def announce(step: Step, action: RunAction, requester: Requester | None, **about: object) -> None:
    """Only a client's request has a requester. That of a parent run or of the in-process driver has no event."""
    if requester:
        step.emit(RequestEvent, step.record.root, action=action, version=step.run.version, **vars(requester), **about)


def announce_fork(step: Step, fork: ForkRequest | None) -> None:
    """Call it after the fork's `GraphStartEvent`, so that a run which starts at once has that as its first event."""
    if fork:
        announce(step, "fork", fork.requester, source=fork.source, wave=fork.wave)
