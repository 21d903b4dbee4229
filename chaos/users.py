"""The cluster's users: they submit runs, answer questions, and try again when they get an error."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from chaos.graphs import answer_to
from tests.support.waiting import wait_for
from wavegraph import InterruptAlreadyResolved, RedisUnavailable, RunConflict, UnknownInterrupt, UnknownRun


@dataclass
class Case:
    """An accepted run, and what became of it."""

    id: str
    graph: str
    n: int
    status: str = "running"
    result: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    retries: int = 0
    answered: set = field(default_factory=set)
    """The questions whose answers were accepted."""
    has_lost_answer: bool = False


class Users:
    def __init__(self, client):
        self.client = client
        self.cases = []
        self._open = []
        self._is_storming = True

    def submit(self, case):
        while True:
            with suppress(RedisUnavailable):
                self.client.submit(case.graph, {"n": case.n}, run_id=case.id)
                break
        self.cases.append(case)
        self._open.append(case)

    def attend(self):
        """Look at each unfinished run once. Returns how many are left."""
        with suppress(RedisUnavailable, RunConflict, UnknownInterrupt):  # A failover may undo what was just read.
            for case in self._open:
                try:
                    self._attend(case, self.client.get(case.id))
                except UnknownRun:
                    case.status = "lost"
        self._open = [case for case in self._open if case.status == "running"]
        return len(self._open)

    def wait_for_all(self, patience):
        """Until every run has ended, or none has for `patience` seconds."""
        self._is_storming = False
        left, since = len(self._open), time.monotonic()
        while left and time.monotonic() - since < patience:
            time.sleep(0.1)
            if (now_left := self.attend()) < left:
                left, since = now_left, time.monotonic()

    def look_for_all(self):
        """A run that was seen to end must still be there, and ended, after all the failovers that came later."""
        for case in self.cases:
            if case.status not in ("lost", "running") and wait_for(partial(self._status, case)) != case.status:
                case.status = "lost"

    def _status(self, case):
        try:
            return self.client.get(case.id).status()
        except UnknownRun:
            return "lost"
        except RedisUnavailable:
            return None

    def _attend(self, case, run):
        status = run.status()
        if status == "paused" and self._is_storming and case.n % 2:
            return  # these stay paused across every deploy
        if status == "paused":
            for interrupt in run.interrupts():
                case.has_lost_answer |= interrupt.id in case.answered
                with suppress(InterruptAlreadyResolved):  # an earlier try got through, and its reply did not
                    run.answer(interrupt.id, answer_to(interrupt.question))
                    case.answered.add(interrupt.id)
        elif status != "running":
            result = run.result(60)
            if any("WorkerLost" in error for error in result["errors"].values()):
                run.retry()  # a node that was hit in three starts fails by design
                case.retries += 1
            else:
                case.result, case.events, case.status = result, list(run.events()), status
