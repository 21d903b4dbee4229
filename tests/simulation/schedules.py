"""One seed of schedules. They fire while runs are deleted, an operator pauses and backfills, and a deploy changes one.

At the end the whole period is backfilled, which must make up for exactly the times that did not fire.
"""

from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

from tests.simulation.auditor import Auditor
from tests.simulation.fleet import LEASE, ODDS, Fleet
from tests.simulation.releases import Release
from tests.simulation.world import World
from wavegraph import START, Graph
from wavegraph.model.rows import ENDED
from wavegraph.store.catalog import Catalog
from wavegraph.store.members import Member, Members
from wavegraph.store.retention import Retention
from wavegraph.store.schedules import ScheduleDeclaration, Schedules
from wavegraph.values.schedules import run_id_at

EVERY = 2
POLICIES = ("queue", "skip", "replace")
_PAST = 3 * EVERY


class ScheduleAuditor(Auditor):
    def __init__(self, database, lease):
        super().__init__(database, lease)
        self.uids = {}
        """By the id of each run that was stored. A failover takes an entry back, and a delete does not."""

    def status(self, uid):
        return self._states.get(uid, {}).get("status")

    def _after_submit(self, reply, before, after, uid, id, **_):
        if after and not before:
            self.require(id not in self.uids, "a time fired twice")
            self.uids[id], self.timers.deadlines[id] = uid, None

    def _check_later_fields(self, uid, fields, release):
        """No process plays the later release here."""


class ScheduleFleet(Fleet):
    auditor_kind = ScheduleAuditor
    odds = ODDS | {"stall a call": 0.02, "freeze a process": 0.004}

    def __init__(self, database, random):
        super().__init__(database, random)
        self._releases, self._featured = [Release.CURRENT], set()
        self.keys_seen = defaultdict(set)
        """The idempotency keys that nodes have had, by run id. No failover takes an effect back."""
        self._workers = {}
        self.deploy(catch_up=3)

    def deploy(self, catch_up):
        """Workers that start from now on have this code. With no `catch_up`, it has no schedule."""
        graph = Graph("tick").node("note", self._note).edge(START, "note")
        if catch_up:
            graph.schedule("declared", every=EVERY, if_busy="queue", catch_up=catch_up, input={"name": "declared"})
        self.program = self.compile(graph)
        self.programs[self.program.topology.version] = self.program

    def replace_workers(self):
        for process, _ in [*self._workers.values()]:
            if not process.is_killed:
                self._kill(process)
                self.scheduler.sleep(self.random.uniform(0, 2 * LEASE))

    def _note(self, state, ctx):
        self.auditor.require(
            ctx.run_id == run_id_at(f"tick:{state['name']}", ctx.scheduled_for.timestamp()), "a run has the wrong time"
        )
        self.keys_seen[ctx.run_id].add(ctx.idempotency_key)
        self.scheduler.sleep(self.random.choice([0.01, 0.1, 2.5] if self.is_faulty else [0.01]))

    def _describe_worker(self, name, process):
        declaration = ScheduleDeclaration("tick", self.program.topology.version, self.program.schedules)
        self._workers[name] = process, declaration
        member = Member("worker", name, {"tick": declaration.version}, declarations={"tick": declaration.id})
        return member, self.programs

    def _beat(self, member, leases, slots):
        process, declaration = self._workers[member.id]

        def declare():
            while True:
                Catalog(self.database).publish(self.program.topology)
                Schedules(self.database).declare(declaration, LEASE)
                self.scheduler.sleep(5 * LEASE)

        Members(self.database).beat(member, LEASE)
        self.scheduler.spawn(f"{member.id}/declare", declare, process)
        super()._beat(member, leases, slots)


class ScheduleWorld(World):
    fleet_kind = ScheduleFleet
    faulty_seconds = 20

    def __init__(self, database, seed, folder):
        super().__init__(database, seed, folder)
        self.auditor, self.sleep = self.fleet.auditor, self.fleet.scheduler.sleep
        self._first = int(database.time) - _PAST
        self._left = len(POLICIES) + 1

    def _start_users(self):
        for name in (*POLICIES, "declared"):
            self.fleet.scheduler.spawn(f"operator of {name}", partial(self._operate, name))
        self.fleet.scheduler.spawn("deploy", self._deploy)
        self.fleet.scheduler.spawn("retention", self._delete_ended_runs)

    def _is_over(self):
        return not self._left and all(self.auditor.status(uid) in (None, *ENDED) for uid in self.auditor.uids.values())

    def _audit(self):
        self.uids = [*self.auditor.uids.values()]
        self.require(all(len(keys) == 1 for keys in self.fleet.keys_seen.values()), "two runs of one time have started")

    def _deploy(self):
        self.sleep(self.random.uniform(2, 10))
        self.fleet.deploy(catch_up=60)
        self.fleet.replace_workers()

    def _delete_ended_runs(self):
        """At once, so that a run's id is no help in firing its time only once."""
        while self._left:
            self.sleep(0.1)
            for uid in [uid for uid in self.auditor.uids.values() if self.auditor.status(uid) in ENDED]:
                Retention(self.database).delete(uid, force=True)
                self.fleet.happened["delete a fired run"] += 1

    def _operate(self, name):
        random, happened = self.random, self.fleet.happened
        Catalog(self.database).publish(self.fleet.program.topology)
        if name in POLICIES:
            options = {"if_busy": name, "catch_up": random.choice([3, 60]), "input": {"name": name}}
            self.client.schedule(name, "tick", every=EVERY, **options)
        while self.fleet.is_faulty and name == "declared" and not self._is_listed(name):
            self.sleep(0.5)
        schedule, has_paused = self.client.schedule(name, "tick"), False
        while self.fleet.is_faulty:
            self.sleep(random.uniform(1, 8))
            if random.random() < 0.2:
                schedule.pause()
                self.sleep(random.uniform(0, 2 * EVERY))
                schedule.resume()
                has_paused = True
            else:
                last = random.uniform(self._first, self.database.time)
                happened["backfill a time"] += schedule.backfill(_moment(last - _PAST / 2), _moment(last))
        self._account_for(schedule)
        happened["pause a schedule"] += has_paused
        if name in POLICIES:
            schedule.delete()
        else:
            self.fleet.deploy(catch_up=None)
            self.fleet.replace_workers()
            while self._is_listed(name):
                self.sleep(0.2)
        self._left -= 1

    def _is_listed(self, name):
        with self.database.replicated():
            return name in [each.name for each in self.client.schedules()]

    def _account_for(self, schedule):
        self.sleep(4 * LEASE)  # The last faults wear off.
        last = self.database.time
        before = self._drained(schedule)
        ids = [run_id_at(before.series, time) for time in range(self._first, int(last) + 1, EVERY)]
        unfired = [each for each in ids if each not in self.auditor.uids]
        self.require(len(unfired) < len(ids) - _PAST, "a schedule has hardly fired")

        added = schedule.backfill(_moment(self._first), _moment(last))

        self._drained(schedule)
        self.require(added == len(unfired), f"a backfill added {added} times, and {len(unfired)} had not fired")
        self.require(all(each in self.auditor.uids for each in ids), "a time never fired")
        self.fleet.happened.update({"skip a time": before.skipped, "miss a time": before.missed})

    def _drained(self, schedule):
        while (summary := schedule.summary()).waiting or summary.late:
            self.sleep(0.3)
        return summary


def _moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)
