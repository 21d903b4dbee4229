"""An accepted run: what its user does to it, what it must end with, and what became of it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from chaos.graphs import EXPECTED
from chaos.orders import DEPOT
from wavegraph import RunConflict

DONE = {"_status": "done", "errors": {}}
FATES = ("ships", "is late", "fails", "is cancelled")


@dataclass
class Case:
    id: str
    graph: str
    n: int
    status: str = "running"
    result: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    retries: int = 0
    answered: set = field(default_factory=set)
    """The questions whose answers were accepted."""
    has_lost_answer: bool = False
    is_deleted: bool = False

    def submit(self, client):
        client.submit(self.graph, {"n": self.n}, run_id=self.id)

    def act(self, client):
        """Make the requests that are due. Returns whether any are still to come."""
        return False

    def needs_retry(self, result):
        return has_lost_node(result)

    def children(self, run):
        return []

    def is_right(self):
        return self._has(EXPECTED[self.graph](self.n) | DONE)

    def _has(self, expected):
        return expected == {key: self.result.get(key) for key in expected}


def has_lost_node(result):
    """A node that was hit in three starts fails by design."""
    return any("WorkerLost" in error for error in result["errors"].values())


@dataclass
class Order(Case):
    fate: str = "ships"
    deadline: float | None = None
    requests: list = field(default_factory=list)
    """Those still to be made, each with its time. One that gets `RedisUnavailable` is made again."""
    signals: dict = field(default_factory=dict)
    """The key of each signal that was accepted, by its id. It is `None` for one that was sent to the run."""

    @classmethod
    def drawn(cls, run_id, fate, rng):
        """Each signal is sent twice. A deadline or a cancel comes at any stage."""
        order, stop = cls(run_id, "order", rng.randrange(1000), fate=fate), rng.uniform(0.5, 6)
        signals = [("paid", 1, run_id), ("restocked", 1, DEPOT), ("packed", 1, None), ("packed", 2, None)]
        firsts = sorted(rng.uniform(0, 3) for _ in signals)
        for first, signal in zip(firsts, signals, strict=True):
            order.requests += [(at, partial(order._signal, *signal)) for at in (first, first + rng.uniform(0, 2))]
        if fate == "is cancelled":
            order.requests.append((stop, lambda client: client.get(run_id).cancel()))
        order.deadline = stop if fate == "is late" else None
        now = time.monotonic()
        order.requests = sorted(((now + at, request) for at, request in order.requests), key=lambda each: each[0])
        return order

    def submit(self, client):
        client.submit("order", {"n": self.n, "fate": self.fate}, run_id=self.id, deadline=self.deadline)

    def act(self, client):
        while self.requests and self.requests[0][0] <= time.monotonic():
            self.requests[0][1](client)
            del self.requests[0]
        return bool(self.requests)

    def needs_retry(self, result):
        """Only to finish the undoing. An order that has lost another node stays failed, and must be refunded."""
        return "_undo" in result["errors"] and "WorkerLost" in str(result["errors"])

    def children(self, run):
        return [Child(each.id, each.graph, self.n, parent=self) for each in run.children()]

    @property
    def was_cut_short(self):
        """It may have ended at any stage."""
        return self.status != "running" and (self.fate in ("is late", "is cancelled") or self._was_unlucky)

    def is_right(self):
        if self._was_unlucky:
            return self.status in ("failed", "cancelled")
        if self.fate == "is cancelled":
            return self.status == "cancelled"
        if self.fate == "is late":
            return self.status == "failed" and "deadline" in str(self.result["errors"])
        parcels = [f"{self.id} packed {number}" for number in (1, 2)]
        expected = {"has_cooled_off": True, "parcels": parcels, "taxed": self.n + 7, "invoiced": self.n + 1}
        if self.fate == "fails":
            return self._has(expected | {"_status": "failed"}) and list(self.result["errors"]) == ["ship"]
        return self._has(expected | DONE)

    @property
    def _was_unlucky(self):
        return bool(self.result) and has_lost_node(self.result)

    def _signal(self, name, number, key, client):
        signal_id = f"{self.id} {name} {number}"
        with suppress(RunConflict):  # The order has ended.
            if key:
                client.signal(name, signal_id, match=key, id=signal_id)
            else:
                client.get(self.id).signal(name, signal_id, id=signal_id)
            self.signals[signal_id] = key


@dataclass
class Child(Case):
    parent: Order | None = None

    def is_right(self):
        may_be_cancelled = self.graph == "invoice" and self.parent.was_cut_short
        return self._has({"out": self.n + 1} | DONE) or (may_be_cancelled and self.status == "cancelled")


@dataclass
class Leftovers(Case):
    orders: list = field(default_factory=list)

    def submit(self, client):
        addresses = [("restocked", DEPOT), *(("paid", order.id) for order in self.orders)]
        client.submit("leftovers", {"addresses": addresses}, run_id=self.id)

    def is_right(self):
        return self._has(DONE)
