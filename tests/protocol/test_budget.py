"""However much a run has to do, a coordinator does little of it before it turns to other runs."""

from collections import Counter, deque
from itertools import groupby
from types import SimpleNamespace

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.simulation import invariants
from wavegraph import START, Graph
from wavegraph.coordinator import service
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import WIDE
from wavegraph.settings import Settings

BUDGET = WIDE._replace(facts=10, work=4)

flat = Graph("flat").map("m", abs, over="items", key="out").edge(START, "m")
nested = Graph("nested").map("m", flat, over="items", key="out", item_key="items", result_key="out").edge(START, "m")


@pytest.fixture
def rig(rig):
    rig.coordinator = Advancer(rig.database, rig.sends.extend, budget=BUDGET)
    return rig


def sweeps(rig):
    """What each sweep sends, for as long as it asks for the next at once. No time passes."""
    sent, pause = [], 0
    while pause == 0:
        pause = rig.coordinator.sweep(LEASE)
        sent.append(rig._take_sends())
    return sent


def inbox(rig, run):
    return rig.redis.llen(rig.key("run", run._uid, "inbox"))


@pytest.mark.parametrize(("graph", "items"), [(flat, [1] * 30), (nested, [[1] * 5] * 6)], ids=["flat", "nested"])
def test_a_window_fills_in_small_steps_that_wait_for_no_worker(rig, graph, items):
    run, *first = rig.start(graph, {"items": items})

    steps = [first, *sweeps(rig)]

    assert (sum(map(len, steps)), max(map(len, steps))) == (30, BUDGET.work)
    assert rig.finish(run, *(send for step in steps for send in step))["out"] == items


def test_a_wide_wave_is_one_chord_and_its_outcomes_are_read_in_small_steps(rig):
    run, *sends = rig.start(parallel(*(f"n{number}" for number in range(25))))
    assert [*Counter(send.chord for send in sends).values()] == [25]
    for send in sends:
        rig.perform(send)

    rig.coordinator.hear(run._uid)
    assert inbox(rig, run) == 50 - BUDGET.facts

    sweeps(rig)
    assert run.status() == "done"


def test_runs_that_are_over_their_budgets_take_turns_in_the_sweep_and_not_by_message(rig):
    uids = []
    for _ in range(3):
        uids.append(rig.start(flat, {"items": [1] * 40})[0]._uid)
        rig.database.time += 0.001

    turns = []
    for _ in range(6):
        rig.coordinator.sweep(LEASE)
        for uid in uids:
            rig.coordinator.hear(uid)
        turns.append({send.uid for send in rig._take_sends()})
        rig.database.time += 0.001

    assert [len(turn) for turn in turns] == [1] * 6
    assert Counter(uid for [uid] in turns) == dict.fromkeys(uids, 2)


def test_a_sweep_that_is_out_of_time_leaves_the_other_runs_to_the_next(rig):
    rig.coordinator = Advancer(rig.database, rig.sends.extend, budget=BUDGET._replace(seconds=0))
    for _ in range(3):
        rig.submit(parallel("a"))
    rig.database.time += 1

    assert [len(sent) for sent in sweeps(rig)] == [1, 1, 1]


def test_a_run_pauses_only_once_all_its_items_have_asked(rig):
    asking = Graph("asking").ask("q", "Go on?", key="ok").edge(START, "q")
    graph = Graph("g").map("m", asking, over="items", key="out", item_key="item").edge(START, "m")
    run, *sends = rig.start(graph, {"items": [1] * 9})

    while sends:
        rig.perform(sends.pop())
        sends += rig.advance(run)
        assert invariants.check(rig.client._cluster.runs.whole(run._uid)[0]) == []

    assert (run.status(), len(run.interrupts())) == ("paused", 9)


def test_a_cancel_between_two_steps_leaves_no_timer(rig):
    run, *_ = rig.start(flat, {"items": [1] * 30})
    assert rig.redis.zcard(rig.key("timers")) == 1

    run.cancel()

    assert (rig.advance(run), run.status(), rig.redis.zcard(rig.key("timers"))) == ([], "cancelled", 0)


def test_a_coordinator_serves_the_waiting_messages_between_two_steps_of_a_map(rig, monkeypatch):
    coordinator = service.Coordinator(Settings.read(url=rig.database.endpoint.shown))
    coordinator._database, order = rig.database, []
    monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(coordinator, "_members", SimpleNamespace(beat=lambda *_: None, alive=list))
    large = rig.submit(flat, {"items": [1] * 200})._uid
    messages = deque([large])

    def send(sends):
        uids = dict.fromkeys(send.uid for send in sends)
        order.extend(uid == large for uid in uids)
        if large in uids:
            messages.extend([large, *(rig.submit(parallel("a"))._uid for _ in range(3))])
        coordinator._stopping = len(order) >= 12

    def receive(seconds, most):
        return [messages.popleft() for _ in range(min(most, len(messages)))] or None

    coordinator._serve(SimpleNamespace(receive=receive, send=send))

    assert [(is_large, len([*steps])) for is_large, steps in groupby(order)] == [(True, 1), (False, 3)] * 3
