"""The cluster's users: they submit runs, answer questions, send signals, and try again when they get an error."""

import time
from contextlib import suppress
from functools import partial

from chaos import papers
from chaos.cases import Leftovers, Order
from chaos.graphs import answer_to
from chaos.series import by_series
from tests.support.waiting import wait_for
from wavegraph import (
    ArchiveUnavailable,
    InterruptAlreadyResolved,
    RedisUnavailable,
    RunConflict,
    UnknownInterrupt,
    UnknownRun,
)


class Users:
    def __init__(self, client, archived):
        """`archived` gains the id of each run that has left Redis."""
        self.client = client
        self._archived = archived
        self.cases = []
        self._open = []
        self._is_storming = True

    def submit(self, case):
        while True:
            with suppress(RedisUnavailable):
                case.submit(self.client)
                break
        self._follow([case])

    def attend(self):
        """Look at each unfinished run once, and come back to the papers that have been archived."""
        with suppress(RedisUnavailable, RunConflict, UnknownInterrupt):  # A failover may undo what was just read.
            for case in self._open:
                try:
                    self._attend(case, self.client.get(case.id))
                except UnknownRun:
                    case.status = "lost"
                except ArchiveUnavailable:
                    continue
        for paper in self._due():
            with suppress(RedisUnavailable, ArchiveUnavailable):
                self._follow(paper.revisit(self.client))
        self._open = [case for case in self.cases if case.status == "running"]

    def wait_for_all(self, patience):
        """Until every run has ended, or none has for `patience` seconds."""
        self._is_storming = False
        ended, since = 0, time.monotonic()
        while (self._open or self._due()) and time.monotonic() - since < patience:
            time.sleep(0.1)
            self.attend()
            if (now_ended := len(self.cases) - len(self._open)) > ended:
                ended, since = now_ended, time.monotonic()

    def take_leftovers(self, patience):
        """Receive the signals that no order took, so that each can be accounted for."""
        orders = [case for case in self.cases if isinstance(case, Order)]
        self.submit(Leftovers("leftovers", "leftovers", 0, orders=orders))
        self.wait_for_all(patience)

    def look_for_all(self):
        """A run that was seen to end must still be there, and ended, after all the failovers that came later."""
        for case in self.cases:
            has_ended = case.status not in ("lost", "running") and not case.is_deleted
            if has_ended and wait_for(partial(self._status, case)) != case.status:
                case.status = "lost"

    def read_series(self):
        """What each series carries."""
        return {name: wait_for(partial(self._carried, name))[0] for name in by_series(self.cases)}

    def _carried(self, name):
        with suppress(RedisUnavailable, ArchiveUnavailable):
            return [self.client.series(name).state()]

    def _due(self):
        return [paper for paper in papers.among(self.cases) if self._is_due(paper)]

    def _is_due(self, paper):
        """No revisit begins after the storm. Nor for a paper that has lost a node, which may be back in Redis."""
        if paper.is_revisited:
            return bool(paper.requests)
        is_archived = paper.id in self._archived and paper.status != "running" and not paper.retries
        return self._is_storming and is_archived and paper.fate

    def _follow(self, cases):
        self.cases += cases
        self._open += cases

    def _status(self, case):
        try:
            return self.client.get(case.id).status()
        except UnknownRun:
            return "lost"
        except (RedisUnavailable, ArchiveUnavailable):
            return None

    def _attend(self, case, run):
        if case.act(self.client):
            return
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
            if case.needs_retry(result):
                case.retries += 1  # first, because a call that raises may have got through
                run.retry()
            else:
                events, children = list(run.events()), case.children(run)
                case.result, case.events, case.status = result, events, status
                self._follow(children)
