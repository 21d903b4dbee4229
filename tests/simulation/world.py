"""One seed: a few random runs, a storm, a calm, and then the reckoning."""

import json
from collections import Counter
from contextlib import closing
from functools import partial
from random import Random
from unittest.mock import patch

from tests.protocol.steering import SteeredDatabase
from tests.simulation.fleet import LEASE, Fleet
from tests.simulation.graphs import ANSWER, INPUT, Bystander, random_graph
from wavegraph import InterruptAlreadyResolved, RunConflict, StateCollision
from wavegraph.graph.builder import program_of
from wavegraph.store.catalog import Catalog
from wavegraph.store.retention import Retention

NAMES = ["g0n", "g1n"]
_RUNS = len(NAMES)
_STORM_SECONDS, _CALM_SECONDS, _STANDSTILL_SECONDS = 15, 200, 10
_PRIVATE = {"_secret": INPUT["_secret"]}


class Broken(AssertionError):
    pass


def simulate(url, seed, folder, edits=(), kind=None):
    """Returns the world, or raises `Broken`."""
    with (
        closing(SteeredDatabase(url, edits)) as database,
        patch("os.urandom", Random(seed).randbytes),  # uids and tokens
        patch("wavegraph.nodes.limits.ASK_AGAIN_SECONDS", 0),  # the wait is simulated instead
    ):
        world = (kind or World)(database, seed, folder)
        try:
            world.play()
        finally:
            world.fleet.scheduler.close()
            database.redis.delete(database.key(""), *database.redis.keys(database.key("*")))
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


class World:
    fleet_kind = Fleet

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
        for number, name in enumerate(NAMES):
            self.fleet.scheduler.spawn(f"user{number}", partial(self._use, name))
        self._until(lambda: len(self.histories) == _RUNS, _STORM_SECONDS)
        self.fleet.calm_down()
        for _ in range(_CALM_SECONDS // _STANDSTILL_SECONDS):
            commits = self.fleet.auditor.commits
            if self._until(lambda: len(self.histories) == _RUNS, _STANDSTILL_SECONDS):
                break
            self.require(self.fleet.auditor.commits > commits, "a run is stuck")
        self.require(len(self.histories) == _RUNS, "a run goes on for ever")
        for name, history in self.histories.items():
            self._compare(name, history)
        self.fleet.scheduler.spawn("janitor", lambda: [Retention(self.database).delete(uid) for uid in self.uids])
        self._until(lambda: False, 4 * LEASE)
        self._check_nothing_is_left()
        self._until(lambda: False, 0)

    def _until(self, is_over, seconds):
        end, fleet = self.database.time + seconds, self.fleet
        while not fleet.auditor.broken and not is_over() and self.database.time < end:
            fleet.scheduler.step()
        if fleet.auditor.broken:
            raise Broken(
                f"seed {self.seed}: {fleet.auditor.broken[0]}\n"
                f"Repeat it with SIMULATION_SEEDS={self.seed}-{self.seed}. It ended with:\n"
                + "\n".join(fleet.trace[-25:])
            )
        return is_over()

    def _graph(self, name, bystander):
        return random_graph(name, f"{self.seed} {name}", bystander)

    def _use(self, name):
        """Submit, answer, perhaps cancel or delete, and retry once."""
        program, random, sleep = program_of(self._graph(name, self.fleet)), self.random, self.fleet.scheduler.sleep
        self.fleet.programs[program.topology.version] = program
        Catalog(self.database).publish(program.topology)
        run = self.client.submit(name, INPUT, run_id=name, priority=random.choice(["high", "normal", "low"]))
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
            while (status := run.status()) in ("running", "paused"):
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

    def _answer(self, run, question):
        try:
            run.answer(question.id, ANSWER)
        except InterruptAlreadyResolved:
            self.require(question.expires or self._may_withdraw(run), "the only answer was refused")

    def _may_withdraw(self, run):
        return self.database.redis.hexists(self.database.key("run", run._uid), "cancelling")

    def _compare(self, name, history):
        if not history:
            return
        if "WorkerLost" in str(history):
            self.fleet.happened["lose three starts"] += 1
            starts = Counter(start.identity for start in self.fleet.auditor.starts.values())
            self.require(max(starts.values()) >= 3, "a node was given up before its third start")
            return
        expected = self._in_one_process(name, len(history))
        if history[0][0]["_status"] == "cancelled":
            self.fleet.happened["cancel a run"] += 1
            waves, (result, told) = history[0][0]["_waves"], expected[0]
            self.require(waves == result.get("_waves", waves)[: len(waves)], "a cancelled run took another path")
            if result["_status"] != "done" or any('"node_error"' in event for event in told):
                return  # the retry has given failed nodes a turn that the run in one process did not have
            history, expected = history[1:], expected[:1]
        self.fleet.happened["compare a result"] += 1
        self.require(history == expected, f"{name} differs from its run in one process:\n{history}\n{expected}")

    def _in_one_process(self, name, times):
        events, history = [], []
        checkpoint = self.folder / f"{self.database.endpoint.prefix}-{name}.json"
        run = partial(self._graph(name, Bystander()).run, INPUT, checkpoint=checkpoint, plugins=[events.append])

        def to_the_end():
            result = run()
            while result["_status"] == "paused":
                result = run(answers={question["id"]: ANSWER for question in result["_interrupts"]})
            return result

        for _ in range(times):
            history.append(essence(to_the_end, events))
        return history

    def _check_nothing_is_left(self):
        # Messages are for whoever takes them to drop, and what a dead worker held expires by itself.
        kept = {
            key: each for key, each in self.database.contents().items() if not key.startswith(("queue", "holdings"))
        }
        left = [key for key in kept if key.startswith("limit") or any(uid in f"{key}{kept[key]}" for uid in self.uids)]
        self.require(not left, f"deleted runs have left {left}")
