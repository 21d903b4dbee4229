"""Coordinators and workers as actors, and the faults that strike them and their messages.

Only Celery is played here. The steps, the node task, the store and the scripts are the product's own.
"""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import count

from greenlet import getcurrent

from tests.protocol.rig import queue_key
from tests.simulation.auditor import Auditor
from tests.simulation.graphs import NAMES, Environment
from tests.simulation.releases import FEATURE, FEATURES, Release, as_written_by, fact_in_format_1
from tests.simulation.replica import Replica
from tests.simulation.scheduler import Killed, Process, Scheduler
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import WIDE
from wavegraph.graph.builder import program_of
from wavegraph.model.routing import Send
from wavegraph.store.endpoint import Outage
from wavegraph.store.leases import Leases
from wavegraph.store.members import Member, Members
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask

LEASE = 1
_WORKERS, _SLOTS, _COORDINATORS = 2, 2, 2
_CLIENT_READS = ("load", "current")
"""These wait out a failover, so that users can hold the cluster to what they have read."""
ODDS = {
    "lose a reply": 0.08,
    "stall a call": 0.04,
    "freeze a process": 0.008,
    "kill a process": 0.005,
    "kill a slot": 0.02,
    "drain a worker": 0.04,
    "drop a message": 0.15,
    "repeat a message": 0.15,
    "delay a message": 0.15,
    "purge the queues": 0.005,
    "stop Redis": 0.002,
    "fail over": 0.004,
}


class Fleet(Environment):
    is_simulated = True
    auditor_kind, odds = Auditor, ODDS

    budget = WIDE

    def __init__(self, database, random):
        self.database, self.random = database, random
        self.scheduler = Scheduler(database)
        self.auditor = self.auditor_kind(database, LEASE)
        self.replica = Replica(database, self.scheduler, self.auditor)
        database.wait_for_replica = self.replica.wait
        self.programs = {}
        self.happened = self.auditor.happened
        self.trace = []
        self.is_faulty = True
        # Each seed has odds of its own, because one fault can hide the harm that another does.
        self._odds = {fault: odds * random.choice([0, 1, 1, 2]) for fault, odds in self.odds.items()}
        self._releases = random.choice([[Release.CURRENT], [*Release], [*Release], [Release.CURRENT, Release.LATER]])
        self._featured = {name for name in NAMES if Release.LATER in self._releases and random.random() < 0.3}
        self.may_compose = Release.PREVIOUS not in self._releases
        """The previous release is played by today's code, so it would not refuse a `Replace` as the real one does."""
        self._processes = []
        self._staged = set()
        self._busy_workers = set()
        self._queued = Counter()
        self._names = count()
        self._redis_is_back = 0
        database.around = self._around

    def start(self):
        for _ in range(_COORDINATORS):
            self._start_coordinator()
        for _ in range(_WORKERS):
            self._start_worker()

    def stop_faults(self):
        """If a run needs the feature, this also completes the upgrade, since that run may be waiting for it."""
        self._odds, self.is_faulty = dict.fromkeys(self._odds, 0), False
        if self._featured:
            self._releases = [Release.LATER]
            for process in self._processes:
                process.release = Release.LATER

    def compile(self, graph):
        """The graph's program, which in some seeds needs the made-up feature."""
        program = program_of(graph)
        if program.topology.name in self._featured:
            return replace(program, topology=replace(program.topology, features=(FEATURE,)))
        return program

    def work(self):
        self.scheduler.sleep(self.random.choice([0.01, 0.1, 0.1, 0.4, 1.5]))

    def effect(self, name):
        self.auditor.effect(getcurrent().token, name)
        self.scheduler.sleep(self.random.choice([0.01, 0.2]))
        return name

    def hang(self, ctx):
        while not ctx.cancelled:
            self.scheduler.sleep(0.2)

    def strikes(self, fault):
        if self.random.random() >= self._odds[fault]:
            return False
        self.happened[fault] += 1
        self.trace.append(f"{self.database.time:.3f} {getcurrent().name}: {fault}")
        return True

    def _around(self, name, arguments, run):
        actor = getcurrent()
        if name == "claim":
            actor.token = arguments["token"]
        while True:
            self.boundary(0.15 if name in ("acquire", "release") else 0.002)
            if name in _CLIENT_READS:
                self.replica.wait()
            self._play_release(actor.process.release, name, arguments)
            self.database.has_sent_wait = False
            reply = self.auditor.watch(name, arguments, run, actor.process.release)
            if name == "claim":
                self._busy_workers.add(arguments["worker"])
            self.trace.append(
                f"{self.database.time:.3f} {actor.name}: {name} {[*arguments.values()][:3]} -> {reply!s:.60}"
            )
            if self.database.has_sent_wait and not self.replica.wait():
                self.happened["repeat a write on the new primary"] += 1
            elif not self.strikes("lose a reply"):
                self.auditor.acknowledged(name, arguments.get("uid"))
                return reply

    def _play_release(self, release, name, arguments):
        # A stored part is the work of the release that took the step. Whoever commits it passes it on as it is.
        if name == "stage":
            part = json.loads(arguments["part"])
            self._staged.add(part["revision"])
            arguments["part"] = json.dumps(part | {"fields": as_written_by(release, part["fields"])})
        elif name == "commit" and arguments["revision"] not in self._staged:
            arguments["fields"] = as_written_by(release, arguments["fields"])
        elif name == "report" and release is Release.PREVIOUS:
            arguments["fact"] = fact_in_format_1(arguments["fact"])

    def boundary(self, latency):
        """Comes before every script and every message."""
        actor, random, now = getcurrent(), self.random, self.database.time
        if self.strikes("stop Redis"):
            self._redis_is_back = now + random.uniform(0, 3 * LEASE)
        if not self.replica.is_behind and self.strikes("fail over"):
            self._fail_over()
        if self.strikes("freeze a process"):
            actor.process.frozen_until = now + random.uniform(LEASE, 4 * LEASE)
        if hasattr(actor.process, "replace") and not actor.process.is_killed and self.strikes("kill a process"):
            self._kill(actor.process)
        if hasattr(actor, "replace") and not actor.is_killed and self.strikes("kill a slot"):
            actor.is_killed = True
            actor.replace()
        self.scheduler.sleep(random.uniform(0, 2 * LEASE) if self.strikes("stall a call") else latency)
        while self.database.time < self._redis_is_back:
            self.scheduler.sleep(self._redis_is_back - self.database.time + random.uniform(0.001, 0.2))

    def _fail_over(self):
        """Celery's queues are in Redis, so they go back too."""
        broker = self._queued.copy()

        def on_promotion():
            self._queued = broker
            self._redis_is_back = self.database.time + self.random.choice([0, self.random.uniform(0, LEASE)])
            self.trace.append(f"{self.database.time:.3f} the replica takes over")

        self.replica.fall_behind(self.random.uniform(0, LEASE), on_promotion)

    def _kill(self, process):
        process.is_killed = True
        self.scheduler.spawn("supervisor", process.replace, after=self.random.uniform(0, LEASE))

    def _travel(self, arrive):
        copies = 0 if self.strikes("drop a message") else 2 if self.strikes("repeat a message") else 1
        for _ in range(copies):
            delay = self.random.uniform(0, 3 * LEASE) if self.strikes("delay a message") else 0.001
            self.scheduler.spawn("network", arrive, after=delay)

    def _dispatch(self, sends):
        for send in sends:
            self.boundary(0.001)
            self._travel(partial(self._enqueue, send))

    def _enqueue(self, send):
        queue = queue_key(self.database, send)
        self.database.redis.lpush(queue, json.dumps({"headers": {"stamp": send.stamp}, "send": send}))
        self._queued[send.priority, queue] += 1
        if self.strikes("purge the queues"):
            self.database.redis.delete(self.database.key("queue", "coordinators"), *(key for _, key in self._queued))
            self._queued.clear()

    def _new_process(self):
        self._processes.append(Process(self.random.choice(self._releases)))
        return self._processes[-1]

    def _start_coordinator(self):
        process = self._new_process()
        process.replace = self._start_coordinator
        self.scheduler.spawn(f"coordinator{next(self._names)}", self._coordinate, process)

    def _coordinate(self):
        budget = WIDE if getcurrent().process.release is Release.PREVIOUS else self.budget
        advancer = Advancer(self.database, self._dispatch, lease_seconds=LEASE, budget=budget)
        advancer.note_members([Member("worker", features=FEATURES[release]) for release in self._releases])
        while True:
            self._sweep(advancer)
            for _ in range(2):
                self.scheduler.sleep(self.random.uniform(0, LEASE / 4))
                messages = self.database.redis.rpop(self.database.key("queue", "coordinators"), 3) or ()
                kept = [message for message in messages if not self.strikes("drop a message")]
                advancer.advance(*dict.fromkeys(json.loads(json.loads(message)["body"])[0][1] for message in kept))

    def _sweep(self, advancer):
        advancer.sweep(LEASE, lost_after=LEASE / 2)

    def _describe_worker(self, name, process):
        """What a new worker says of itself, and the code that it has."""
        return Member("worker", name), self.programs

    def _serves(self, member, queue):
        return True

    def _start_worker(self):
        process, slots = self._new_process(), Threads()
        process.replace, process.is_draining = self._start_worker, False
        member, programs = self._describe_worker(f"worker{next(self._names)}", process)
        leases = Leases(self.database, member.id, LEASE)
        self.scheduler.spawn(member.id, partial(self._beat, member, leases, slots), process)
        for _ in range(_SLOTS):
            self._start_slot(member, programs, slots, process)

    def _start_slot(self, member, programs, slots, process):
        """Each slot has its own batcher, as on prefork, since an actor cannot wait for another."""
        task = NodeTask(self.database, Leases(self.database, member.id, LEASE, Outage()), programs, slots)

        def serve():
            actor = getcurrent()
            actor.replace, actor.token = partial(self._start_slot, member, programs, slots, process), None
            while not process.is_draining:
                self.scheduler.sleep(self.random.uniform(0.02, 0.15))
                if waiting := sorted(each for each in +self._queued if self._serves(member, each[1])):
                    self._queued[waiting[0]] -= 1
                    self._perform(task, Send(*json.loads(self.database.redis.rpop(waiting[0][1]))["send"]))

        self.scheduler.spawn(f"{member.id}/{next(self._names)}", serve, process)

    def _perform(self, task, send):
        try:
            task(send.uid, send.task_id)
        finally:
            self.auditor.stopped(getcurrent().token)

    def _beat(self, member, leases, slots):
        process = getcurrent().process
        for tick in count():
            if tick % 3 and member.id not in self._busy_workers:  # Idle heartbeats would be the most frequent call.
                self.scheduler.sleep(LEASE / 4)
                continue
            tokens = dict(sorted(Members(self.database).beat(member, LEASE).leases.items()))
            if not tokens:
                self._busy_workers.discard(member.id)
            if tokens and self.strikes("drain a worker"):
                process.is_draining = True
                leases.renew(dict.fromkeys(tokens, "handed_back"))
                self._kill(process)
                raise Killed
            verdicts = {token: slots.verdict(token, pid) for token, pid in tokens.items()}
            for token in leases.renew(verdicts) if verdicts else ():
                slots.stop(token, tokens[token])
            self.scheduler.sleep(LEASE / 4)
