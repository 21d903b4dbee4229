"""One seed of conversations: several people write to each series, and some replace, cancel, fork, retry or delete."""

import json
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from tests.simulation.auditor import ON_PURPOSE
from tests.simulation.deploys import DeployingWorld
from tests.simulation.order_auditor import OrderAuditor
from tests.simulation.orders import OrderFleet
from wavegraph import START, DoNotRetry, Graph, RunConflict, UnknownRun
from wavegraph.model.rows import ENDED
from wavegraph.store.catalog import Catalog
from wavegraph.store.retention import Retention
from wavegraph.store.steps import Steps

SERIES = ("ana", "ben")
_WRITERS, _MESSAGES = 2, 5


class SeriesAuditor(OrderAuditor):
    """It keeps its own account of each series, from the order of the submits and the statuses that it sees."""

    def __init__(self, database, lease):
        super().__init__(database, lease)
        self.accepted = defaultdict(list)
        """By series, the ids of its runs in order."""
        self.carried = defaultdict(list)
        """By series, the log that it must be carrying."""
        self.expected = {}
        """By run id, the log that it must have ended with if it is done."""
        self.plans = {}
        """By run id, its series, its `start_at`, and the log that it starts with if it is a fork."""
        self.replaced = set()

    def _shared(self):
        return *super()._shared(), self.plans

    def _after_submit(self, reply, before, after, id, series, if_busy, **arguments):
        super()._after_submit(reply, before, after, id=id, **arguments)
        unfinished = self._unfinished(self.accepted[series])
        if after and not before:
            self.require(if_busy != "reject" or not unfinished, "a busy series accepted a run that it should reject")
            self.replaced.update(unfinished if if_busy == "replace" else ())
            self.happened[f"{if_busy} in a busy series"] += bool(unfinished)
            self.accepted[series].append(id)
        elif reply[0] is None:
            self.require(if_busy == "reject" and unfinished, "a series refused a run for no reason")
            self.happened["reject in a busy series"] += 1

    def _after_record_error(self, reply, before, after, **arguments):
        if after:  # A step may miss a value because its run has just been deleted. That counts against no run.
            super()._after_record_error(reply, before, after, **arguments)

    def _after_request(self, reply, before, after, uid, ended_revision, **_):
        if ended_revision and after and after["facts"] > before["facts"]:
            self.require(uid in {self.uids[ids[-1]] for ids in self.accepted.values()}, "an older run was retried")
            self.happened["retry the latest run"] += 1

    def _after_commit(self, reply, before, after, uid, **arguments):
        super()._after_commit(reply, before, after, uid=uid, **arguments)
        if before and after and before["status"] != after["status"] == "done":
            [run_id] = (run_id for run_id, each in self.uids.items() if each == uid)
            series, _, forked = self.plans[run_id]
            log = [*self.carried[series], said(run_id)] if forked is None else forked
            self.carried[series] = self.expected[run_id] = [*log, answered(run_id)]

    def _committed(self, events):
        super()._committed(events)
        for event in map(json.loads, events):
            if event["type"] == "superstep_start":
                series, start_at, _ = self.plans[run_id := event["run_id"]]
                earlier = self.accepted[series][: self.accepted[series].index(run_id)]
                self.require(not self._unfinished(earlier), "a run started out of turn")
                self.require(self._database.time >= start_at - 0.002, "a run started before its start_at")

    def _unfinished(self, run_ids):
        return [run_id for run_id in run_ids if (state := self.state(run_id)) and state["status"] not in ENDED]


def said(run_id):
    return f"{run_id} says".ljust(70, ".")


def answered(run_id):
    return f"{run_id} is answered".ljust(70, ".")


class SeriesFleet(OrderFleet):
    auditor_kind = SeriesAuditor


class SeriesWorld(DeployingWorld):
    fleet_kind = SeriesFleet
    faulty_seconds = 25

    def __init__(self, database, seed, folder):
        super().__init__(database, seed, folder)
        self.auditor = self.fleet.auditor
        self._writers_left = len(SERIES) * _WRITERS
        self._cancelled = set()

    def _programs(self, number):
        def think(state, ctx):
            self.fleet.work()
            if state["fails"] and not state.get("_mended"):
                raise DoNotRetry("it fails")
            return {"note": f"{ctx.run_id} overwrites this".ljust(400, ".")}

        graph = Graph("chat", max_steps=50 + number, reducers={"log": "append"}, carry=["log", "note"])
        graph.node("think", think, undo=(lambda state: self.fleet.work()) if self.seed % 2 else None)
        graph.node("answer", lambda state, ctx: {"log": [answered(ctx.run_id)]})
        return [self.fleet.compile(graph.edge(START, "think").edge("think", "answer"))]

    def _deploy(self):
        if self.seed % 3 == 0:
            super()._deploy()

    def _start_users(self):
        for series in SERIES:
            for writer in range(_WRITERS):
                self.fleet.scheduler.spawn(f"{series}{writer}", partial(self._write, series, writer))

    def _write(self, series, writer):
        Catalog(self.database).publish(self.fleet.deployed[0].topology)
        random = self.random
        for number in range(_MESSAGES):
            self.fleet.scheduler.sleep(random.choice([0, 0.3, 3, 6]))
            with suppress(RunConflict, UnknownRun):
                run = self._submit(series, f"{series}-{writer}-{number}")
                self.fleet.scheduler.sleep(random.choice([0, 0.3, 1]))
                random.choice([self._cancel, self._delete, self._quarantine, self._retry, *[id] * 4])(run)
        self._writers_left -= 1

    def _submit(self, series, run_id):
        random, auditor = self.random, self.auditor
        options = {"run_id": run_id, "series": series, "if_busy": random.choice(["reject", "replace", *["queue"] * 4])}
        auditor.timers.deadlines[run_id] = None
        if random.random() < 0.4 and (done := [each for each in auditor.accepted[series] if each in auditor.expected]):
            source = random.choice(done)
            auditor.plans[run_id] = series, 0, auditor.expected[source][:-1]
            run = self.client.get(source).fork(random.choice([0, 1]), {"fails": False}, {"_mended": True}, **options)
            self.fleet.happened["fork into a series"] += 1
            return run
        start_at = self.database.time + 1.5 if random.random() < 0.15 else 0
        auditor.plans[run_id] = series, start_at, None
        options["start_at"] = datetime.fromtimestamp(start_at, UTC) if start_at else None
        return self.client.submit("chat", {"log": [said(run_id)], "fails": random.random() < 0.15}, **options)

    def _cancel(self, run):
        self._cancelled.add(run.id)
        run.cancel()
        if self.random.random() < 0.5:
            self._retry(run)

    def _delete(self, run):
        """Just as it ends, the series may not have taken its state yet."""
        if self.random.random() < 0.6:
            self._await_end(run)
        run.delete(force=True)

    def _quarantine(self, run):
        for _ in range(3):
            if (self.auditor.state(run.id) or {}).get("status") not in ENDED:
                Steps(self.database).record_error(run._uid, ON_PURPOSE)
        self._retry(run)

    def _retry(self, run):
        self._await_end(run)
        run.retry(private={"_mended": True})

    def _await_end(self, run):
        end = self.database.time + 5
        while self.auditor._unfinished([run.id]) and self.database.time < end:
            self.fleet.scheduler.sleep(0.01)

    def _is_over(self):
        is_quiet = not self.fleet.replica.is_behind and not self.database.redis.exists(self.database.key("outbox"))
        return not self._writers_left and not self.auditor._unfinished(self.auditor.uids) and is_quiet

    def _audit(self):
        finished = []
        self.fleet.scheduler.spawn("audit", lambda: finished.append(self._compare_and_delete()))
        self._finish(lambda: finished)
        self.uids = [*self.auditor.uids.values()]

    def _compare_and_delete(self):
        auditor = self.auditor
        for run_id in filter(auditor.state, auditor.uids):
            if (status := auditor.state(run_id)["status"]) == "done":
                is_exact = self.client.get(run_id).result(0)["log"] == auditor.expected[run_id]
                self.require(is_exact, f"{run_id} was given the wrong carried state")
                self.fleet.happened["compare a turn"] += 1
            is_wanted = run_id not in auditor.replaced | self._cancelled
            self.require(status != "cancelled" or not is_wanted, "a run was cancelled for no reason")
        for uid in auditor.uids.values():
            Retention(self.database).delete(uid)
        for series in map(self.client.series, SERIES):
            self.require(
                series.state().get("log", []) == auditor.carried[series.name], "a series carries the wrong log"
            )
            series.delete()

    def _check_nothing_is_left(self):
        super()._check_nothing_is_left()
        left = [key for key in self.database.contents() if key.startswith(("series", "carried"))]
        self.require(not left, f"deleted series have left {left}")
