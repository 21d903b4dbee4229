"""Schedules on a real Redis, with a clock that the test sets: firing, outages, backfills, races and deploys."""

from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from tests.protocol.rig import LEASE, parallel, snapshot
from wavegraph import DamagedRecord, InvalidInput, RunConflict, ScheduleConflict, UnknownSchedule
from wavegraph.coordinator.advance import Advancer
from wavegraph.engine import schedules as rules
from wavegraph.graph.builder import Graph, program_of
from wavegraph.model import formats
from wavegraph.model.schedules import key_of
from wavegraph.store.members import Member, Members
from wavegraph.store.schedules import ScheduleDeclaration, Schedules
from wavegraph.web.metrics import exposition

T0 = 2_000_000_400  # on a multiple of ten minutes


def note(state, ctx):
    if state.get("fails"):
        raise ValueError("on purpose")
    return {"at": ctx.scheduled_for.isoformat()}


def job(name="g", **options):
    return parallel("note", graph=name, fn=note, **options)


def at(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC)


class Site:
    """The rig, with times as seconds from `T0`, and workers that declare schedules."""

    def __init__(self, rig):
        self.rig, self.client = rig, rig.client
        self.workers, self.sends, self.ran = {}, [], []
        rig.database.time = T0
        rig.publish(job())

    def make(self, every=60, **options):
        return self.client.schedule("s", "g", every=every, **options)

    def jump(self, seconds):
        """Nothing sweeps until then. The workers stay alive."""
        self.rig.database.time = T0 + seconds
        for member in self.workers.values():
            Members(self.rig.database).beat(member, LEASE)

    def sweep(self, seconds=None):
        if seconds is not None:
            self.jump(seconds)
        for _ in range(3):  # to fire, to let a run into its series, and to advance it
            self.rig.database.time += 0.03
            self.sends += self.rig.wait(0, lost_after=1e9)

    def work(self, seconds=None):
        """Sweep and run nodes until nothing is left. `ran` gets the time of each run that was done."""
        self.sweep(seconds)
        while self.sends:
            send = self.sends.pop(0)
            run_id = self.client._cluster.runs.id_of(send.uid)
            if self.rig.perform(send):
                self.ran.append(self._time_of(run_id))
            self.sweep()

    def fired(self):
        return [self._time_of(run.id) for run in self.client.runs(limit=1000)][::-1]

    def start_worker(self, name, graph):
        version = self.rig.publish(graph)
        declaration = ScheduleDeclaration(graph.name, version, program_of(graph).schedules)
        member = Member("worker", name, {graph.name: version}, declarations={graph.name: declaration.id})
        Members(self.rig.database).beat(member, LEASE)
        Schedules(self.rig.database).declare(declaration, LEASE)
        self.workers[name] = member

    def stop_worker(self, name):
        Members(self.rig.database).leave(self.workers.pop(name))

    def listed(self):
        return {each.name: each.every for each in self.client.schedules()}

    def metric(self, name):
        lines = exposition(self.client._cluster).decode().splitlines()
        [value] = [line.split()[-1] for line in lines if line.startswith(f"wavegraph_schedule_{name}")]
        return float(value)

    def _time_of(self, run_id):
        return self.client._cluster.run_row(run_id).scheduled_for.at - T0


@pytest.fixture
def site(rig):
    return Site(rig)


def test_a_time_fires_when_it_comes_and_the_node_is_told_of_it(site):
    schedule = site.client.schedule("s", "g", cron="*/10 * * * *", tz="Asia/Tokyo", input={"n": "\ud800"})
    assert schedule.next_times(2) == [at(600), at(1200)]

    site.work(599)
    assert site.fired() == []
    site.work(600)

    summary = schedule.summary()
    result = site.client.get(summary.last_run).result(0)
    assert (result["at"], result["n"]) == (at(600).astimezone(ZoneInfo("Asia/Tokyo")).isoformat(), "\ud800")
    assert summary.last_run == summary.last_outcome.run_id == "g:s:2033-05-18T03:50:00Z"
    assert (summary.fired, summary.last_outcome.status, summary.next_times[0]) == (1, "done", at(1200))


def test_between_its_times_a_schedule_costs_a_sweep_nothing(site, rig):
    site.make()
    site.sweep()
    scripts = []
    rig.database.around = lambda name, arguments, run: scripts.append(name) or run()

    site.jump(30)
    assert rig.coordinator.sweep(LEASE) == 1
    site.jump(59.75)
    assert rig.coordinator.sweep(LEASE) == 0.25
    assert scripts == ["sweep", "sweep"]


def test_a_fork_keeps_the_time(site):
    schedule = site.make()
    site.work(60)

    fork = site.client.get(schedule.summary().last_run).fork(0)
    site.work(70)

    assert fork.result(0)["at"] == at(60).isoformat()


@pytest.mark.parametrize(
    ("if_busy", "ran", "statuses", "skipped"),
    [
        ("skip", [60], ["done"], 2),
        ("queue", [60, 120, 180], ["done"] * 3, 0),
        ("replace", [180], ["done", "cancelled", "cancelled"], 0),
    ],
)
def test_if_busy(site, if_busy, ran, statuses, skipped):
    schedule = site.make(if_busy=if_busy)
    for time in (60, 120, 180):
        site.sweep(time)

    site.work()

    assert site.ran == ran
    assert ([run.status for run in site.client.runs()], schedule.summary().skipped) == (statuses, skipped)


@pytest.mark.parametrize("if_busy", ["skip", "queue", "replace"])
def test_after_an_outage_the_times_within_catch_up_run_in_turn_and_the_rest_are_missed(site, if_busy):
    schedule = site.make(if_busy=if_busy, catch_up=150)
    site.sweep(60)
    site.jump(600)
    assert site.metric("late_seconds") == 480

    site.work()

    assert site.ran == [60, 480, 540, 600]
    assert (schedule.summary().missed, site.metric("late_seconds")) == (6, 0)
    assert schedule.backfill(at(60), at(600)) == 6


def test_one_late_time_is_a_catch_up_too(site):
    site.make()
    site.sweep(60)

    site.work(140)

    assert site.ran == [60, 120]


def test_a_long_outage_is_counted_in_portions(site):
    schedule = site.make(every=1, catch_up=2.5)

    site.sweep(5_000)

    assert (schedule.summary().missed, site.fired()) == (4_997, [4_998, 4_999, 5_000])


def test_replace_spares_a_backfill(site):
    site.make(if_busy="replace").backfill(at(-120), at(-60))
    site.sweep()

    site.work(60)

    assert site.ran == [-120, -60, 60]


def test_a_stalled_coordinator_does_not_fire_a_time_whose_run_has_come_and_gone(site, rig):
    schedule = site.make()
    site.jump(60)

    def overtake():
        rig.coordinator = Advancer(rig.database, rig.sends.extend)
        site.work(62)
        site.client.get(schedule.summary().last_run).delete()

    rig.before("submit", overtake)
    site.work()

    assert (site.ran, site.fired(), schedule.summary().fired) == ([60], [], 1)


@pytest.mark.parametrize("act", ["pause", "delete"])
def test_nothing_fires_once_a_pause_or_a_delete_has_returned(site, rig, act):
    rig.before("submit", getattr(site.make(), act))

    site.work(60)

    assert site.fired() == []


def test_a_time_fires_although_the_coordinator_that_took_it_has_died(site, rig):
    site.make()
    site.jump(60)
    assert Schedules(rig.database).take()

    site.work(61)

    assert site.ran == [60]


def test_every_script_may_be_replayed(site, rig):
    rig.lose_replies()
    schedule = site.make(if_busy="queue")
    assert schedule.backfill(at(-60), at(0)) == 2
    del rig.database.around
    site.jump(60)
    rig.database.around = lambda name, arguments, run: (name != "take_schedule" and run(), run())[1]

    site.sweep()

    assert (site.fired(), schedule.summary().fired) == ([-60, 0, 60], 3)


def test_a_failover_that_loses_a_firing_loses_its_run_too(own_rig):
    site = Site(own_rig)
    site.make()
    roll_back = snapshot(own_rig)
    site.sweep(60)

    roll_back()
    site.work(61)

    assert site.ran == site.fired() == [60]


def test_a_backfill_adds_only_what_has_not_fired_even_if_those_runs_are_deleted(site):
    schedule = site.make()
    site.work(60)
    assert schedule.backfill(at(-60), at(9_999)) == 2
    site.work()
    for run in site.client.runs():
        site.client.get(run.id).delete()

    assert schedule.backfill(at(-60), at(60)) == 0
    assert schedule.backfill(at(-120), at(60)) == 1
    site.work()

    assert site.ran == [60, -60, 0, -120]


def test_a_time_that_a_backfill_has_taken_first_does_not_fire_again(site):
    schedule = site.make(if_busy="queue")
    site.jump(61)

    assert schedule.backfill(at(60), at(60)) == 1
    site.work()

    assert (site.ran, schedule.summary().fired) == ([60], 1)


def test_a_long_backfill_is_fed_gradually_and_keeps_its_timing(site, monkeypatch):
    monkeypatch.setattr(rules, "MOST_FED", 2)
    schedule = site.make()
    assert schedule.backfill(at(-300), at(-60)) == 5
    site.sweep()
    assert (len(site.fired()), schedule.summary().waiting, site.metric("waiting")) == (2, 3, 3)

    site.make(every=600)
    for second in (2, 4, 6):
        site.work(second)

    assert site.ran == [-300, -240, -180, -120, -60]


def test_a_backfill_over_the_limit_adds_nothing(site):
    schedule = site.make(every=1)
    assert schedule.backfill(at(-9_998), at(0)) == 9_999

    with pytest.raises(InvalidInput, match="over 10,000 times"):
        schedule.backfill(at(-T0), at(0))

    assert schedule.summary().waiting == 9_999


def test_past_its_memory_of_gaps_a_schedule_forgets_the_shortest_and_repeats_no_time(site, monkeypatch):
    monkeypatch.setattr(rules, "MOST_GAPS", 1)
    schedule = site.make(every=1)
    for time in (-20, -10, -8):
        schedule.backfill(at(time), at(time))

    assert [schedule.backfill(at(first), at(-8)) for first in (-10, -20)] == [0, 9]


def test_a_pause_holds_what_waits_and_its_own_times_neither_fire_nor_count_as_missed(site):
    schedule = site.make()
    schedule.backfill(at(-60), at(-60))
    schedule.pause()
    site.make()
    schedule.backfill(at(0), at(0))
    site.work(200)
    assert (site.ran, schedule.next_times(), site.metric("late_seconds"), site.metric("paused")) == ([0], [], 0, 1)

    schedule.resume()
    site.work()
    site.work(240)

    assert (site.ran, schedule.summary().missed) == ([0, -60, 240], 0)
    assert schedule.backfill(at(60), at(240)) == 3


def test_a_trigger_waits_its_turn_and_is_safe_to_repeat(site):
    schedule = site.make()
    site.sweep(60)
    site.jump(65)

    assert schedule.trigger(run_id="once")._uid == schedule.trigger(run_id="once")._uid
    site.work()

    assert (site.ran, schedule.summary().last_outcome.run_id) == ([60, 65], "once")


def test_the_last_outcome_outlasts_its_run_and_failures_count_until_a_run_is_done(site):
    schedule = site.make(input={"fails": True})
    site.work(60)
    site.work(120)
    site.client.get(schedule.summary().last_run).delete()
    assert (schedule.summary().last_outcome.status, site.metric("failures")) == ("failed", 2)

    site.make()
    site.work(180)

    assert (schedule.summary().last_outcome.status, site.metric("failures")) == ("done", 0)


def test_an_input_that_a_deploy_has_made_invalid_fails_the_run(site, rig):
    class Strict(BaseModel):
        region: str

    schedule = site.make()
    rig.publish(Graph("g", state=Strict).node("note").edge("START", "note"))

    site.work(60)

    assert schedule.summary().last_outcome.status == "failed"
    with pytest.raises(InvalidInput, match="region"):
        site.make()


@pytest.mark.parametrize("row", ["2 {", "99 {}"])
def test_a_schedule_that_cannot_be_read_holds_up_no_other(site, rig, caplog, row):
    site.client.schedule("broken", "g", every=60)
    rig.redis.hset(rig.key("schedule", key_of("g", "broken")), "row", row)
    site.make()

    site.work(60)
    site.work(62)

    assert (site.ran, site.listed(), caplog.text.count("cannot fire")) == ([60], {"s": 60}, 1)


def test_a_damaged_schedule_can_be_deleted_and_one_of_a_newer_release_cannot(site, rig):
    site.make()
    key = rig.key("schedule", key_of("g", "s"))

    rig.redis.hset(key, "row", "99 {}")
    with pytest.raises(DamagedRecord, match="Upgrade"):
        site.client.schedule("s", "g").delete()
    rig.redis.hset(key, "row", "2 {")
    site.client.schedule("s", "g").delete()

    assert [key for key in rig.database.contents() if key.startswith("schedule")] == ["scheduled"]


def test_a_deleted_schedule_leaves_nothing(site, rig):
    schedule = site.make(input={"fails": True})
    site.work(60)
    site.sweep(120)

    schedule.delete()
    schedule.delete()
    site.work()

    assert [key for key in rig.database.contents() if key.startswith("schedule")] == ["scheduled"]
    with pytest.raises(UnknownSchedule):
        schedule.pause()


def test_two_graphs_may_use_one_name(site, rig):
    rig.publish(job("h"))
    site.make()
    assert site.client.schedule("s").graph == "g"
    site.client.schedule("s", "h", every=60)

    site.work(60)

    first = site.client.schedules(limit=1)
    assert [each.graph for each in (*first, *site.client.schedules(cursor=first.cursor))] == ["g", "h"]
    assert (site.ran, len(site.client.schedules("h"))) == ([60, 60], 1)
    with pytest.raises(InvalidInput, match="Give the graph too"):
        site.client.schedule("s")


def test_a_cluster_of_a_release_without_schedules_says_so(site, rig, monkeypatch):
    schedule = site.make()
    run = schedule.trigger()
    site.work()
    with monkeypatch.context() as patch:
        patch.setattr(formats, "FEATURES", set())
        Members(rig.database).beat(Member("coordinator"), LEASE)

    with pytest.raises(ScheduleConflict, match="every live coordinator"):
        site.make()
    for start in (schedule.trigger, lambda: run.fork(0)):
        with pytest.raises(RunConflict, match=r"every live coordinator .* without schedules"):
            start()


def declaring(every, name="s", **options):
    return job(**options).schedule(name, every=every)


@pytest.mark.parametrize("options", [{}, {"retries": 1}], ids=["the same version", "another version"])
def test_a_deploy_wins_over_old_workers_until_it_is_rolled_back(site, options):
    old = declaring(60).schedule("gone", every=600)
    new = declaring(120, **options).schedule("added", every=600)
    site.start_worker("old", old)
    assert site.listed() == {"gone": 600, "s": 60}

    site.start_worker("new", new)
    assert site.listed() == {"s": 120, "added": 600}
    site.stop_worker("old")
    site.start_worker("old again", old)
    for time in (60, 90, 120):
        site.work(time)
    assert (site.listed(), site.ran) == ({"s": 120, "added": 600}, [120])

    site.stop_worker("new")
    for time in (126, 137, 180):
        site.work(time)
    assert (site.listed(), site.ran) == ({"gone": 600, "s": 60}, [120, 180])


def test_a_removed_schedule_stops_and_comes_back_paused_if_it_was(site):
    site.start_worker("old", declaring(60).schedule("paused", every=60))
    site.client.schedule("paused").pause()

    site.start_worker("new", job())
    site.work(60)
    assert (site.listed(), site.ran) == ({}, [])

    site.stop_worker("new")
    for time in (66, 77, 120):
        site.work(time)
    assert (site.client.schedule("paused").summary().paused, site.ran) == (True, [120])


def test_old_workers_that_are_back_first_after_an_outage_of_redis_change_nothing(site):
    old, new = declaring(60, "gone"), declaring(60)
    site.start_worker("old", old)
    site.start_worker("new", new)
    site.workers.clear()

    site.jump(119)
    site.start_worker("old", old)
    site.work(120)
    site.start_worker("new", new)
    site.work()

    assert [run.id.split(":")[1] for run in site.client.runs()] == ["s", "s"]
    assert (site.listed(), site.ran) == ({"s": 60}, [60, 120])


def test_a_graph_that_no_worker_has_stops_firing_and_its_schedule_can_then_be_deleted(site):
    site.start_worker("only", declaring(60))
    schedule = site.client.schedule("s")
    for refused in (schedule.delete, site.make):
        with pytest.raises(ScheduleConflict, match="declared in the code"):
            refused()

    site.stop_worker("only")
    site.work(60)
    assert (site.fired(), schedule.summary().blocked) == ([], "no live worker declares it")

    schedule.delete()
    assert site.listed() == {}


def test_a_deploy_leaves_run_time_schedules_alone_unless_it_declares_their_names(site):
    site.make()
    site.client.schedule("mine", "g", every=timedelta(minutes=5))

    site.start_worker("worker", declaring(120))

    assert [(each.every, each.declared) for each in site.client.schedules()] == [(120, True), (300, False)]


def test_a_retired_version_takes_its_declarations_along(site, rig):
    site.start_worker("old", declaring(60))
    gone = site.workers.pop("old").declarations["g"]
    site.start_worker("new", declaring(60, retries=1))

    site.jump(1_000)
    rig.retention.collect(1)

    contents = rig.database.contents()
    assert len(contents["declarations"]) == 1 and gone not in str(contents)


def test_what_a_monthly_schedule_carries_lasts_for_as_long_as_the_schedule(site, rig):
    month = 31 * 86_400
    rig.publish(Graph("g", carry=["at"]).node("note", note).edge("START", "note"))
    schedule, series = site.make(every=2 * month), site.client.series("g:s")
    schedule.trigger()
    site.work()

    site.jump(month)
    site.client._cluster.series.expire(30 * 86_400)
    assert series.state() == {"at": at(0).isoformat()}

    schedule.delete()
    site.jump(2 * month)
    site.client._cluster.series.expire(30 * 86_400)
    assert series.state() == {}


def test_a_schedule_whose_series_another_graph_has_taken_is_late_and_says_why(site, rig, caplog):
    rig.publish(job("h"))
    schedule = site.make()
    site.client.submit("h", series="g:s").cancel()

    site.work(60)
    assert (schedule.summary().skipped, "belongs to the graph 'h'" in caplog.text) == (0, True)
    assert schedule.summary().late > 0

    site.client.series("g:s").delete()
    site.work(62)
    assert site.ran == [60]


def test_each_request_that_changes_a_schedule_is_in_the_audit_log_once(site, rig):
    rig.lose_replies()
    who = {"by": "ana", "reason": "why"}
    schedule = site.make(**who)
    for request in (
        partial(site.make, every=120),
        schedule.pause,
        schedule.resume,
        partial(schedule.trigger, run_id="once"),
        partial(schedule.backfill, at(-120), at(0)),
        schedule.delete,
    ):
        request(**who)
        request(by="ben")

    entries = site.client.audit(graph="g")[::-1]
    verbs = ["set", "set", "pause", "resume", "trigger", "backfill", "delete"]
    assert [entry.action for entry in entries] == [f"{verb}_schedule" for verb in verbs]
    assert {(entry.by, entry.reason, entry.details["schedule"]) for entry in entries} == {("ana", "why", "s")}
    assert (entries[1].details["every"], entries[4].run_id) == (120, "once")
    assert entries[5].details["end"] == at(0).isoformat()


def after_a_lost_reply(rig, meanwhile):
    """The next save of a schedule is made twice, and `meanwhile` is called in between."""

    def around(name, arguments, run):
        if name == "save_schedule":
            del rig.database.around
            run()
            meanwhile()
        return run()

    rig.database.around = around


def test_a_replay_neither_undoes_a_later_request_nor_changes_its_own_answer(site, rig):
    schedule = site.make()

    after_a_lost_reply(rig, site.sweep)
    assert schedule.backfill(at(-60), at(0)) == 2
    after_a_lost_reply(rig, schedule.resume)
    schedule.pause()
    assert not schedule.summary().paused
    after_a_lost_reply(rig, site.make)
    schedule.delete()
    assert site.listed() == {"s": 60}
