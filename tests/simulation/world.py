"""One seed: a few random runs, a time of faults, a time without, and then the checks of the results."""

import json
import os
from collections import Counter
from contextlib import closing
from functools import partial
from random import Random
from unittest.mock import patch

from tests.protocol.steering import SteeredDatabase
from tests.simulation import invariants
from tests.simulation.fleet import LEASE, Fleet
from tests.simulation.graphs import ANSWER, INPUT, NAMES, TIMED_OUT, Environment, random_graph
from tests.simulation.releases import features_by_actor
from tests.simulation.timers import hit_deadline
from wavegraph import InterruptAlreadyResolved, RunConflict, StateCollision
from wavegraph.engine.core import transition
from wavegraph.model.requests import Requester
from wavegraph.store.catalog import Catalog
from wavegraph.store.parts import BUDGET
from wavegraph.store.retention import Retention

_FIRST, _, _LAST = os.environ.get("SIMULATION_SEEDS", "").partition("-")
CHOSEN_SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1) if _FIRST else None

_RUNS = len(NAMES)
_CALM_SECONDS, _STANDSTILL_SECONDS = 400, 10
_PRIVATE = {"_secret": INPUT["_secret"]}


class Broken(AssertionError):
    pass


class _OneConnection(SteeredDatabase):
    """All actors share one thread, so they need no pool. Going through the pool would double the cost of a seed."""

    def __init__(self, url, edits):
        super().__init__(url, edits, wait_for_replicas=1)
        self.has_sent_wait = False
        """Whether the product followed its last script with `WAIT`, which the fleet then plays."""
        self.wait_for_replica = lambda: True
        """Plays the `WAIT` that follows anything but a script."""
        self._connection = self.redis.connection_pool.get_connection()
        self._execute = self._send

    def _execute_replicated(self, *words):
        if words[0] != "EVALSHA":
            return self._pipeline_replicated([words])[0]
        self.has_sent_wait = True
        return self.redis.execute_command(*words)

    def _pipeline_replicated(self, commands):
        while True:
            replies = [self.redis.execute_command(*words) for words in commands]
            if self.wait_for_replica():
                return replies

    def _send(self, *words, **options):
        self._connection.send_command(*words)
        return self.redis.parse_response(self._connection, words[0], **options)


def simulate(url, seed, folder, edits=(), kind=None):
    """Returns the world, or raises `Broken`."""

    def checked_step(topology, record, *arguments):
        outcome = transition.step(topology, record, *arguments)
        if record._complete:  # A record of over 300 rows is read in parts.
            world.fleet.auditor.broken += [f"an invariant is broken in {each}" for each in invariants.check(record)]
        return outcome

    with (
        closing(_OneConnection(url, edits)) as database,
        features_by_actor(),
        patch("wavegraph.engine.core.reduction._SMALL_BYTES", 64),  # so that short lists are stored in segments
        patch("wavegraph.nodes.celery_calls._within_time", lambda call: call()),  # an actor has no threads
        patch("wavegraph.store.parts.BUDGET", 100 if seed % 4 == 3 else BUDGET),  # so that some commits have parts
        patch("wavegraph.engine.step", checked_step),
        patch("os.urandom", Random(seed).randbytes),  # uids and tokens
        patch("wavegraph.nodes.limits.ASK_AGAIN_SECONDS", 0),  # the wait is simulated instead
        patch("wavegraph.store.permit_waiters.RECHECK_SECONDS", 0),
    ):
        world = (kind or World)(database, seed, folder)
        try:
            world.play()
        finally:
            world.fleet.scheduler.close()
            database.redis.delete(database.key(""), *database.redis.keys(f"{database.endpoint.prefix}*"))
        world.fleet.happened["finish a seed"] += 1
        return world


def essence(get_result, events):
    """What must not depend on the driver, on timing, or on faults."""
    try:
        result = {key: value for key, value in get_result().items() if key not in ("_run_id", "_ms", "_secret")}
    except StateCollision as error:
        result = {"_status": "failed", "collision": str(error)}
    told = (
        json.dumps(event.model_dump(include={"type", "scope", "node", "visit", "item", "attempt", "output", "error"}))
        for event in events
        if event.type in ("node_end", "node_error", "route", "superstep_end")
    )
    return result, Counter(told)


def _timeouts(history):
    return Counter(
        {
            (turn, event): count
            for turn, (_, told) in enumerate(history)
            for event, count in told.items()
            if TIMED_OUT in event
        }
    )


def _was_stopped(ending):
    result, _ = ending
    return result["_status"] == "cancelled" or hit_deadline(result.get("errors", {}))


class World:
    fleet_kind = Fleet
    faulty_seconds = 15

    def __init__(self, database, seed, folder):
        self.database, self.seed, self.folder = database, seed, folder
        self.random = Random(f"world {seed}")
        self.fleet = self.fleet_kind(database, self.random)
        self.require = self.fleet.auditor.require
        self.client = database.client()
        self.histories = {}
        """For each graph, its run's essence each time that it ended."""
        self.uids = []

    def play(self):
        self.fleet.start()
        self._start_users()
        if self.seed % 5 == 4:
            self.fleet.scheduler.spawn("on call", self._pause_graphs)
        self._until(self._is_over, self.faulty_seconds)
        self.fleet.stop_faults()
        self._finish(self._is_over)
        self._audit()
        self.fleet.scheduler.spawn("janitor", lambda: [Retention(self.database).delete(uid) for uid in self.uids])
        self._until(lambda: False, 4 * LEASE)
        self._check_nothing_is_left()
        self._until(lambda: False, 0)

    def _start_users(self):
        for number, name in enumerate(NAMES):
            self.fleet.scheduler.spawn(f"user{number}", partial(self._use, name))

    def _pause_graphs(self):
        random, sleep = Random(f"pauses {self.seed}"), self.fleet.scheduler.sleep
        pauses, graphs = self.client._cluster.pauses, self.client._cluster.catalog
        while self.fleet.is_faulty:
            sleep(random.uniform(0.1, 1))
            if names := graphs.names():
                pauses.pause(graph := random.choice(names), Requester())
                sleep(random.uniform(0, 4))
                pauses.resume(graph, Requester())

    def _is_over(self):
        return len(self.histories) == _RUNS

    def _audit(self):
        for name, history in self.histories.items():
            self._compare(name, history)

    def _finish(self, is_over):
        for _ in range(_CALM_SECONDS // _STANDSTILL_SECONDS):
            commits = self.fleet.auditor.commits
            if self._until(is_over, _STANDSTILL_SECONDS):
                return
            self.require(self.fleet.auditor.commits > commits, "a run is stuck")
        self.require(False, "a run goes on for ever")
        self._until(is_over, 0)

    def _until(self, is_over, seconds):
        end, fleet = self.database.time + seconds, self.fleet
        while not fleet.auditor.broken and not is_over() and self.database.time < end:
            fleet.scheduler.step()
        if fleet.auditor.broken:
            raise Broken(
                f"seed {self.seed}: {fleet.auditor.broken[0]}\n"
                f"Repeat it with SIMULATION_SEEDS={self.seed}. It ended with:\n" + "\n".join(fleet.trace[-25:])
            )
        return is_over()

    def _graph(self, name, environment):
        return random_graph(name, f"{self.seed} {name}", environment, may_compose=self.fleet.may_compose)

    def _use(self, name):
        """Submit, answer, perhaps cancel or delete, and retry once."""
        program = self.fleet.compile(self._graph(name, self.fleet))
        random, sleep = self.random, self.fleet.scheduler.sleep
        self.fleet.programs[program.topology.version] = program
        Catalog(self.database).publish(program.topology)
        deadline = self.fleet.auditor.timers.deadlines[name] = random.choice([None] * 8 + [2, 5, 12])
        priority = random.choice(["high", "normal", "low"])
        run = self.client.submit(name, INPUT, run_id=name, priority=priority, deadline=deadline)
        self.uids.append(run._uid)
        history = []
        if random.random() < 0.25:
            sleep(random.uniform(0, 4))
            if random.random() < 0.2:
                Retention(self.database).delete(run._uid, force=True)
                self.fleet.happened["delete a run"] += 1
                self.histories[name] = history
                return
            run.cancel()
        while True:
            while (status := self._status(run)) in ("running", "paused"):
                sleep(random.uniform(0.2, 0.8))
                for question in run.interrupts():
                    self._answer(run, question)
            history.append(essence(partial(run.result, 0), run.events()))
            if status == "done" or len(history) == 2:
                self.histories[name] = history
                return
            try:
                run.retry(private=_PRIVATE)
            except RunConflict:
                self.require(False, "the only retry was refused")

    def _status(self, run):
        """Like `load` in the fleet, this waits out a failover: the manual says that what a read shows may be undone."""
        self.fleet.replica.wait()
        return run.status()

    def _answer(self, run, question):
        try:
            run.answer(question.id, ANSWER)
        except InterruptAlreadyResolved:
            self.require(question.expires or self._may_withdraw(run), "the only answer was refused")

    def _may_withdraw(self, run):
        is_cancelled = self.database.redis.hexists(self.database.key("run", run._uid), "cancelling")
        return is_cancelled or self.fleet.auditor.timers.deadlines[run.id]

    def _compare(self, name, history):
        if not history:
            return
        if "WorkerLost" in str(history):
            self.fleet.happened["lose three starts"] += 1
            starts = Counter(start.identity for start in self.fleet.auditor.starts.values())
            self.require(max(starts.values()) >= 3, "a node failed as lost before its third start")
            return
        expected = self._in_one_process(name, len(history))
        if _timeouts(history) - _timeouts(expected):
            self.fleet.happened["time out through a fault"] += 1  # `TimerAudit` has checked that it was time
            return
        if len(history) == 2 and _was_stopped(history[1]):
            history, expected = history[:1], expected[:1]
        if _was_stopped(history[0]):
            self.fleet.happened["cancel a run" if history[0][0]["_status"] == "cancelled" else "reach a deadline"] += 1
            waves, (result, told) = history[0][0]["_waves"], expected[0]
            self.require(waves == result.get("_waves", waves)[: len(waves)], "a stopped run took another path")
            if len(history) == 1:
                return
            if result["_status"] != "done" or any('"node_error"' in event for event in told):
                return  # the retry has given failed nodes a turn that the run in one process did not have
            history, expected = history[1:], expected[:1]
        self.fleet.happened["compare a result"] += 1
        self.fleet.happened["compare a result after a timeout"] += bool(_timeouts(history))
        self.require(history == expected, f"{name} differs from its run in one process:\n{history}\n{expected}")

    def _in_one_process(self, name, times):
        events, history = [], []
        checkpoint = self.folder / f"{self.database.endpoint.prefix}-{name}.json"
        run = partial(self._graph(name, Environment()).run, INPUT, checkpoint=checkpoint, plugins=[events.append])

        def to_the_end():
            result = run()
            while result["_status"] == "paused":
                result = run(answers={question["id"]: ANSWER for question in result["_interrupts"]})
            return result

        for _ in range(times):
            history.append(essence(to_the_end, events))
        return history

    def _check_nothing_is_left(self):
        # A worker drops a deleted run's messages when it takes them, and a dead worker's leases expire by themselves.
        kept = {
            key: each for key, each in self.database.contents().items() if not key.startswith(("queue", "holdings"))
        }
        left = [
            key
            for key in kept
            if key.startswith(("limit", "outbox")) or any(uid in f"{key}{kept[key]}" for uid in self.uids)
        ]
        self.require(not left, f"deleted runs have left {left}")
