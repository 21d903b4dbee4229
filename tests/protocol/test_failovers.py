"""Redis fails over between a read and the act that rests on it."""

from contextlib import suppress
from dataclasses import replace

import pytest

from tests.protocol.rig import snapshot
from tests.protocol.test_children import Family, only
from tests.protocol.test_signals import got, send, settle, waiter
from wavegraph import START, Graph, InterruptAlreadyResolved
from wavegraph.store.outbox import REDELIVER_SECONDS


class Replica:
    """It is in step until `fall_behind`. Then it takes over when told to, or as soon as a call waits for it."""

    def __init__(self, rig):
        self._rig, self._roll_back = rig, None
        database = rig.database
        database.endpoint = replace(database.endpoint, wait_for_replicas=1)
        database._pipeline_replicated = self._execute
        database._execute_replicated = lambda *words: self._execute([words])[0]
        self.is_waited_for = True

    def fall_behind(self, *writes):
        """The writes stand for those of other callers, which are still waiting for the replica."""
        self._roll_back, self.is_waited_for = snapshot(self._rig), False
        for write in writes:
            write()
        self.is_waited_for = True

    def take_over(self):
        if self._roll_back:
            self._roll_back()
        self._roll_back = None

    def _execute(self, commands):
        replies = [self._rig.redis.execute_command(*words) for words in commands]
        if self._roll_back and self.is_waited_for:
            self.take_over()
            return self._execute(commands)
        return replies


@pytest.fixture
def rig(own_rig):
    return own_rig


@pytest.fixture
def replica(rig):
    return Replica(rig)


def test_a_message_is_not_acknowledged_without_its_effect(rig, replica):
    loser, heir = waiter(rig), waiter(rig)
    loser.cancel()
    send(rig, 1)
    settle(rig, loser)

    def lag_then_fail_over():
        replica.fall_behind()
        rig.before("acknowledge", replica.take_over)

    rig.before("match_signals", lag_then_fail_over)
    rig.deliver()

    rig.database.time += REDELIVER_SECONDS
    assert got(rig, heir) == [1]


def test_no_child_starts_for_a_commit_that_a_failover_takes_back(rig, replica):
    rig.publish(only("child", lambda state: None))
    parent, message = rig.start(only("parent", lambda state, ctx: ctx.call("child") and None))
    rig.perform(message)

    replica.fall_behind(lambda: rig.advance(parent))
    rig.before("submit", replica.take_over)
    rig.deliver()

    assert [run.graph for run in rig.client.runs()] == ["parent"]
    rig.advance(parent)
    rig.deliver()
    assert [child.status for child in parent.children()] == ["running"]


def test_no_child_is_cancelled_for_a_cancel_that_a_failover_takes_back(rig, replica):
    family = Family(rig)
    rig.deliver()

    replica.fall_behind(family.cancel)
    rig.before("request", replica.take_over)
    rig.deliver()

    assert family.settle()["_status"] == "done"


def test_a_repeated_signal_is_not_dropped_for_a_first_try_that_a_failover_takes_back(rig, replica):
    run = waiter(rig, match=None, count=2)
    replica.fall_behind(lambda: run.signal("paid", 1, id="first"), lambda: settle(rig, run))

    run.signal("paid", 1, id="first")
    replica.take_over()
    run.signal("paid", 2, id="second")

    assert got(rig, run) == [1, 2]


def test_nor_is_a_repeated_answer_refused_for_one(rig, replica):
    run = rig.submit(Graph("g").ask("ask", "Go?", key="ok").edge(START, "ask"))
    [question] = rig.finish(run)["_interrupts"]
    replica.fall_behind(lambda: run.answer(question["id"], True))

    with suppress(InterruptAlreadyResolved):  # which tells the caller that the answer stands
        run.answer(question["id"], True)
    replica.take_over()

    assert rig.finish(run).get("ok") is True
