"""The cluster's users: they submit runs, answer questions, send signals, and try again when they get an error."""

import time
from contextlib import suppress
from functools import partial

from chaos.cases import Leftovers, Order
from chaos.graphs import answer_to
from chaos.series import by_series
from tests.support.waiting import wait_for
from wavegraph import InterruptAlreadyResolved, RedisUnavailable, RunConflict, UnknownInterrupt, UnknownRun


class Users:
    def __init__(self, client):
        self.client = client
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
        """Look at each unfinished run once."""
        with suppress(RedisUnavailable, RunConflict, UnknownInterrupt):  # A failover may undo what was just read.
            for case in self._open:
                try:
                    self._attend(case, self.client.get(case.id))
                except UnknownRun:
                    case.status = "lost"
        self._open = [case for case in self._open if case.status == "running"]

    def wait_for_all(self, patience):
        """Until every run has ended, or none has for `patience` seconds."""
        self._is_storming = False
        ended, since = 0, time.monotonic()
        while self._open and time.monotonic() - since < patience:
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
            if case.status not in ("lost", "running") and wait_for(partial(self._status, case)) != case.status:
                case.status = "lost"

    def read_series(self):
        """What each series carries."""
        return {name: wait_for(partial(self._carried, name))[0] for name in by_series(self.cases)}

    def _carried(self, name):
        with suppress(RedisUnavailable):
            return [self.client.series(name).state()]

    def _follow(self, cases):
        self.cases += cases
        self._open += cases

    def _status(self, case):
        try:
            return self.client.get(case.id).status()
        except UnknownRun:
            return "lost"
        except RedisUnavailable:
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
