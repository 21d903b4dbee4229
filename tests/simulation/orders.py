"""One seed of order flows: customers who cancel and retry, a service that signals and answers, and maybe deploys."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from unittest.mock import patch

from tests.simulation.auditor import ON_PURPOSE
from tests.simulation.deploys import DeployingFleet, DeployingWorld
from tests.simulation.fleet import ODDS
from tests.simulation.flows import CHILDREN, INPUT, ORDERS, random_flow
from tests.simulation.order_audit import OrderAudit, SentSignal
from tests.simulation.order_auditor import OrderAuditor
from tests.simulation.releases import Release
from tests.simulation.shop import Shop
from wavegraph import InterruptAlreadyResolved, InvalidInput, RunConflict, UnknownRun
from wavegraph.coordinator.jobs.outbox import Relay
from wavegraph.model.rows import ENDED, UNDOING
from wavegraph.store.catalog import Catalog
from wavegraph.store.steps import Steps
from wavegraph.values.submission import MAP_WINDOW


class OrderFleet(DeployingFleet):
    auditor_kind = OrderAuditor
    odds = ODDS | {"lose the shop's broker": 0.04, "fail over": 0.006}

    def __init__(self, database, random):
        super().__init__(database, random)
        self._releases, self._featured = [Release.CURRENT], set()
        if random.random() < 0.3:
            self.budget = self.budget._replace(facts=5, work=1)
        # The outbox's handlers decide on plain reads, so anything may happen before each of those too.
        for name in ("command", "pipeline"):
            setattr(database, name, partial(self._after_boundary, getattr(database, name)))

    def start(self):
        super().start()
        self._start_relay()

    def _start_relay(self):
        """A coordinator that only delivers. It meets the messages whose commit still waits for the replica."""
        process = self._new_process()
        process.replace = self._start_relay
        self.scheduler.spawn(f"relay{next(self._names)}", self._relay, process)

    def _relay(self):
        relay = Relay(self.database, self.budget.seconds)
        while True:
            self.scheduler.sleep(self.random.uniform(0, 0.2))
            if self.database.redis.zcount(self.database.key("outbox"), 0, self.database.time):
                relay.deliver()

    def _after_boundary(self, call, *arguments, **options):
        self.boundary(0.002)
        return call(*arguments, **options)


class OrderWorld(DeployingWorld):
    fleet_kind = OrderFleet
    faulty_seconds = 30

    def __init__(self, database, seed, folder):
        super().__init__(database, seed, folder)
        self.auditor, self.shop = self.fleet.auditor, Shop(self.fleet)
        self.signals = []
        """Those that were accepted, in order."""
        self.skips = defaultdict(list)
        """By run id, when `cancel(undo=False)` was called and when it returned."""
        self.cancelled, self.deleted, self.refreshed = set(), set(), set()
        """The ids of the runs that a customer has cancelled, deleted, or taken out of quarantine with `fresh`."""
        self._customers_left = len(ORDERS)
        self._signal_numbers = count()

    def play(self):
        window = self.random.choice([1, 2, MAP_WINDOW])
        with self.shop.as_celery(), patch("wavegraph.client.submission.MAP_WINDOW", window):
            super().play()

    def has_on_end(self, graph):
        return any(each.topology.name == graph and each.topology.on_end for each in self.fleet.deployed)

    def kept_for_key(self):
        redis, key = self.database.redis, self.database.key
        tokens = [token for address in redis.keys(key("signals", "*")) for token in redis.zrange(address, 0, -1)]
        return [json.loads(redis.hget(key("signal", token), "signal"))["id"] for token in tokens]

    def cannot_revoke(self, run_id):
        """The manual says that revokes end when their run is deleted, and need a worker of its version."""
        state = self.auditor.state(run_id)
        return not state or state["version"] not in {each.topology.version for each in self.fleet.deployed}

    def _programs(self, number):
        return [self.fleet.compile(random_flow(name, self.seed, self.shop, number)) for name in CHILDREN]

    def _deploy(self):
        if self.seed % 3 == 0:
            super()._deploy()

    def _start_users(self):
        self.fleet.scheduler.spawn("service", self._serve)

    def _is_over(self):
        return not self._customers_left and all(map(self._is_at_rest, self.auditor.uids)) and self._is_quiet()

    def _is_at_rest(self, run_id):
        state = self.auditor.state(run_id)
        if not state:
            return True
        return state["status"] in ENDED and not state["inbox"] and (not state["revoking"] or self.cannot_revoke(run_id))

    def _is_quiet(self):
        return not self.fleet.replica.is_behind and not self.database.redis.exists(self.database.key("outbox"))

    def _audit(self):
        self._until(lambda: False, 4)  # A frozen worker may have yet to charge or to send.
        self._finish(self._is_over)
        audits = []
        self.fleet.scheduler.spawn("audit", lambda: audits.append(OrderAudit(self).check()))
        self._finish(lambda: audits)
        self.uids = [*self.auditor.uids.values()]

    def _order(self, name):
        """Submit, perhaps cancel, delete or quarantine, and retry up to twice."""
        random, sleep = self.random, self.fleet.scheduler.sleep
        run = self.client.submit(name, INPUT, run_id=name, deadline=random.choice([None] * 6 + [2, 5]))
        with suppress(UnknownRun):
            for turn in range(3):
                for _ in range(random.choice([0, 1, 1, 2, 3])):
                    self._await_moment()
                    random.choice([self._interfere, self._interfere, self._quarantine])(run)
                while (status := self._status(run)) not in ENDED:
                    sleep(random.uniform(0.2, 0.8))
                is_incomplete = UNDOING in self.auditor.ends(name)[-1].errors
                if status == "done" or turn == 2 or (turn and not is_incomplete):
                    break
                self._retry(run, fresh=not is_incomplete and random.random() < 0.2)
                self.fleet.happened["retry a run"] += 1
        self._customers_left -= 1

    def _status(self, run):
        """A failover may also begin between the wait and the read."""
        status = super()._status(run)
        return self._status(run) if self.fleet.replica.is_behind else status

    def _await_moment(self):
        """Wait for some events, or for a child's start. Races are near those, so a random time would miss most."""
        random, events, end = self.random, self.auditor.events, self.database.time + 4
        number, children = sum(map(len, events.values())) + random.randint(1, 30), len(self.auditor.uids)
        while sum(map(len, events.values())) < number and self.database.time < end:
            self.fleet.scheduler.sleep(0.02)
            if len(self.auditor.uids) > max(children, len(ORDERS)) and random.random() < 0.2:
                return

    def _quarantine(self, run):
        """Only a run that has unread facts, and has not ended, can be quarantined."""
        steps, end = Steps(self.database), self.database.time + 2
        while not (self.auditor.state(run.id) or {}).get("inbox") and self.database.time < end:
            self.fleet.scheduler.sleep(0.01)
        for _ in range(3):
            if (self.auditor.state(run.id) or {}).get("status") not in ENDED:
                steps.record_error(run._uid, ON_PURPOSE)
        self.fleet.replica.wait()
        if (self.auditor.state(run.id) or {}).get("fault"):
            self.fleet.scheduler.sleep(self.random.choice([0, 2]))
            if fresh := self.random.random() < 0.3:
                self.refreshed.add(run.id)
            self._retry(run, fresh)
            self.fleet.happened["quarantine a run"] += 1

    def _retry(self, run, fresh=False):
        try:
            run.retry(fresh=fresh)
        except RunConflict as error:
            self.require(False, f"a retry was refused: {error}")

    def _interfere(self, run):
        """Cancel or delete the run, or one of its children."""
        random = self.random
        with suppress(UnknownRun):
            if random.random() < 0.2 and (children := run.children()):
                run = self.client.get(random.choice([*children]).id)
            if random.random() < 0.1:
                self.deleted.add(run.id)
                run.delete(force=True)
                self.fleet.happened["delete a run"] += 1
                return
            self.cancelled.add(run.id)
            undo, called = random.random() < 0.75, self.database.time
            if run.cancel(undo=undo) and not undo:
                self.skips[run.id].append((called, self.database.time))

    def _serve(self):
        """Start the customers. Then signal and answer, both at random and when a run waits for it."""
        random = self.random
        for program in self.fleet.deployed:
            Catalog(self.database).publish(program.topology)
        for name in ORDERS:
            self.fleet.scheduler.spawn(f"customer of {name}", partial(self._order, name))
        while True:
            self.fleet.scheduler.sleep(random.uniform(0.1, 0.7))
            if self._customers_left and self.fleet.is_faulty and random.random() < 0.2:
                self._signal(*random.choice([("paid", None), ("note", None), ("note", random.choice(ORDERS))]))
            for event in [*self.auditor.waits.values()]:
                is_open = (event["type"], event["kind"]) == ("node_wait", "receive")
                if is_open and self._is_wanted(event["run_id"], event["node"]) and random.random() < 0.6:
                    self._signal_receive(event)
            for run_id in [each for each in self.auditor.uids if (self.auditor.state(each) or {}).get("questions")]:
                with suppress(InterruptAlreadyResolved, UnknownRun):
                    for question in (run := self.client.get(run_id)).interrupts():
                        if self._is_wanted(run_id, question.node):
                            run.answer(question.id, "yes")

    def _is_wanted(self, run_id, node):
        """Of a child that should have been cancelled, only the undos and `on_end` are served."""
        if not self.auditor.state(run_id):
            return False
        for event in self.auditor.waits.values():
            if (event["kind"], event["child"]) == ("call", run_id) and not node.endswith((":undo", "_on_end")):
                return event.get("outcome") != "withdrawn" and self.auditor.state(event["run_id"])
        return True

    def _signal_receive(self, event):
        """The key gets no further signal while one is on its way, so a signal that stays kept leaves a run stuck."""
        if "match" not in event["call"]:
            self._signal("note", event["run_id"])
        elif {each.id for each in self.signals if each.name == "paid"} <= {
            each["signal_id"] for each in self.auditor.all_events("signal")
        }:
            self._signal("paid", None)

    def _signal(self, name, run_id):
        """Some have a value that does not fit, and some are sent twice, as a webhook may be."""
        signal, random = SentSignal(f"s{next(self._signal_numbers)}", name, run_id), self.random
        with suppress(InvalidInput, RunConflict, UnknownRun):
            send = self.client.get(run_id).signal if run_id else partial(self.client.signal, match="key")
            send = partial(send, name, random.choice([0] * 9 + ["no number"]), id=signal.id)
            send()
            self.signals.append(signal)
            if random.random() < 0.2:
                send()
