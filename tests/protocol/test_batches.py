"""A coordinator advances many runs together, and each fares as it would alone."""

import os
import signal
from contextlib import closing

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.protocol.test_budget import BUDGET, flat
from tests.protocol.test_supervisor import Lenient, sweep_until
from wavegraph import engine
from wavegraph.broker.messages import uid_to_wake
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import MOST_RUNS, Room
from wavegraph.exceptions import RedisUnavailable
from wavegraph.store.metrics import Metrics
from wavegraph.store.steps import Turn


def submit(rig, count, graph=None):
    runs = []
    for _ in range(count):
        runs.append(rig.submit(graph or parallel("a")))
        rig.database.time += 0.001
    return runs, [run._uid for run in runs]


def sent(rig):
    return [send.uid for send in rig._take_sends()]


def field(rig, uids, name):
    return [rig.redis.hget(rig.key("run", uid), name) for uid in uids]


def failing_for(monkeypatch, uid, fail, step=engine.step):
    monkeypatch.setattr(engine, "step", lambda *given: fail() if given[1].run.uid == uid else step(*given))


def test_many_runs_share_one_read_one_commit_and_one_dispatch(rig, monkeypatch):
    rig.start(parallel("a"))
    runs, uids = submit(rig, 20)
    trips, dispatches, pipeline = [], [], rig.database._pipeline
    monkeypatch.setattr(rig.database, "_pipeline", lambda commands: trips.append(len(commands)) or pipeline(commands))
    coordinator = Advancer(rig.database, dispatches.append)

    coordinator.hear(*uids, *uids)

    assert trips == [1, 1]
    [sends] = dispatches
    assert [send.uid for send in sends] == uids
    assert [send.stamp for send in sends] == sorted({send.stamp for send in sends})
    for send in sends:
        rig.perform(send)
    coordinator.hear(*uids)
    assert {run.status() for run in runs} == {"done"}
    [tally] = Metrics(rig.database).tallies()
    assert (tally.total("ended", "done"), tally.histogram("node", "a")[0][-1]) == (20, ("+Inf", 20))


@pytest.mark.parametrize("flaw", ["key", "fact", "step", "commit", "encoding"])
def test_a_run_that_cannot_be_advanced_is_blamed_alone(rig, monkeypatch, flaw):
    _, uids = submit(rig, 3)
    first, bad, last = uids
    if flaw in ("key", "commit"):
        rig.redis.set(rig.key("run", bad, "inbox" if flaw == "key" else "events"), "text")
    elif flaw == "fact":
        rig.redis.lset(rig.key("run", bad, "inbox"), 0, "nonsense")
    elif flaw == "step":
        failing_for(monkeypatch, bad, lambda: 1 / 0)
    else:
        steps = rig.coordinator._steps

        def prepare(reading, *rest, real=steps.prepare, **options):
            return real(reading, *rest, **options) | ({"outbox": object()} if reading.source.uid == bad else {})

        monkeypatch.setattr(steps, "prepare", prepare)

    rig.coordinator.hear(*uids)

    assert sent(rig) == [first, last]
    blame = field(rig, uids, "fault" if flaw == "commit" else "errors")
    assert [*map(bool, blame)] == [False, True, False]


def test_a_refusal_of_one_run_is_raised_once_the_others_have_been_sent(rig, monkeypatch):
    _, (first, refused, last) = submit(rig, 3)

    def refuse():
        raise RedisUnavailable("Redis is full")

    failing_for(monkeypatch, refused, refuse)

    with pytest.raises(RedisUnavailable):
        rig.coordinator.hear(first, refused, last)

    assert (sent(rig), field(rig, [refused], "errors")) == ([first, last], [None])


def test_a_run_that_loses_a_race_is_read_again_and_the_others_are_sent_once(rig):
    runs, uids = submit(rig, 3)
    rig.before("commit", lambda: (Advancer(rig.database, list).advance(uids[1]), runs[1].cancel()))

    rig.coordinator.hear(*uids)

    assert (sent(rig), runs[1].status()) == (uids[::2], "cancelled")


def test_a_batch_whose_reply_is_lost_is_stored_once_and_sent(rig, monkeypatch):
    runs, uids = submit(rig, 3)
    pipeline = rig.database._pipeline
    monkeypatch.setattr(rig.database, "_pipeline", lambda commands: pipeline(commands) and pipeline(commands))

    rig.coordinator.hear(*uids)

    assert sent(rig) == uids
    assert [len(rig.events(run, "superstep_start")) for run in runs] == [1] * 3


@pytest.mark.parametrize("by", ["message", "sweep"])
def test_the_runs_behind_a_large_step_keep_their_places_for_any_coordinator(rig, by):
    large = rig.submit(flat, {"items": [1] * 30})._uid
    rig.database.time += 0.001
    _, small = submit(rig, 3)
    queue = rig.key("queue", "coordinators")
    rig.redis.delete(queue)
    rig.database.time += 0.1
    coordinator = Advancer(rig.database, rig.sends.extend, budget=BUDGET)

    coordinator.hear(large, *small) if by == "message" else coordinator.sweep(LEASE)

    assert (set(sent(rig)), field(rig, small, "stepping")) == ({large}, [None] * 3)
    if by == "message":
        assert [*map(uid_to_wake, rig.redis.rpop(queue, 9))] == small
    else:
        assert [turn.uid for turn in rig.steps.take_due([True] * 3)] == small


def test_one_script_reads_no_more_for_a_batch_than_for_one_run(rig):
    _, uids = submit(rig, 3)
    for uid in uids:
        rig.redis.rpush(rig.key("run", uid, "inbox"), "x" * 1_100_000)

    rig.steps.read(turns := [Turn(uid) for uid in uids])

    assert [turn.is_unread for turn in turns] == [False, False, True]
    assert field(rig, uids, "stepping")[2] is None


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_of_a_batch_that_killed_its_coordinator_only_the_run_to_blame_fails(rig, monkeypatch):
    runs, uids = submit(rig, 6)
    rig.steps.read([Turn(uid) for uid in uids])
    failing_for(monkeypatch, uids[2], lambda: os.kill(os.getpid(), signal.SIGKILL))

    with closing(Lenient(60, rig.coordinator.advance)) as supervisor:
        coordinator = Advancer(rig.database, rig.sends.extend, supervisor)
        rig.database.time += 1
        coordinator.sweep(LEASE)
        assert rig.redis.zcount(rig.key("due"), rig.database.time, rig.database.time + 0.1) == 2  # These lack a child.
        sweep_until(rig, coordinator, lambda: runs[2].status() == "failed" and rig.redis.zcard(rig.key("due")) == 0)

    assert [*map(bool, field(rig, uids, "blamed"))] == [uid == uids[2] for uid in uids]
    assert [run.status() for run in runs].count("running") == 5


@pytest.mark.parametrize(
    ("steps", "seconds", "is_cut_short", "runs"),
    [(10, 0.005, False, 20), (1, 0, False, MOST_RUNS), (3, 0.001, True, 3), (1, 5, True, 1)],
)
def test_the_next_batch_has_as_many_runs_as_would_have_fitted_in_the_last(steps, seconds, is_cut_short, runs):
    room = Room(0.01)
    room.note(steps, seconds, is_cut_short=is_cut_short)
    assert room.runs == runs
