"""The cluster under test: Redis, two coordinators, and two workers of each pool."""

import time
from dataclasses import dataclass
from functools import partial

import psutil

from tests.support.processes import Process


@dataclass
class Seat:
    """A place that is filled again when its process is killed."""

    role: str
    start: partial
    process: Process
    is_busy: bool = False
    """A fault has it, or it is still starting."""

    def wait_until_ready(self):
        self.process.wait_for_line("is ready" if self.role == "coordinator" else "serves")

    def pids(self):
        return [self.process.pid, *(child.pid for child in psutil.Process(self.process.pid).children())]


@dataclass
class Blow:
    """What a fault did, for the audit."""

    kind: str
    pids: list[int]
    began: float
    ended: float = float("inf")
    stops_all: bool = False
    """Nothing can recover while it lasts."""


class Fleet:
    def __init__(self, server, cluster, lease):
        self.server = server
        self.lease = lease
        self.blows = []
        self.is_redis_busy = False
        self.is_over = False
        starts = [("coordinator", partial(cluster.coordinator, wait=False))] * 2
        for pool in ("prefork", "threads"):
            starts += [(pool, partial(cluster.worker, "chaos.graphs", pool=pool, concurrency=8, wait=False))] * 2
        self.seats = [Seat(role, start, start()) for role, start in starts]
        for seat in self.seats:
            seat.wait_until_ready()

    def free(self, *roles):
        return [seat for seat in self.seats if seat.role in roles and not seat.is_busy]

    def record(self, kind, pids=(), stops_all=False):
        self.blows.append(Blow(kind, list(pids), time.time(), stops_all=stops_all))
        return self.blows[-1]

    def refill(self, seat):
        """As a supervisor would: a process that finds no Redis at its start exits, and is started again."""
        while True:
            seat.process = seat.start()
            try:
                return seat.wait_until_ready()
            except AssertionError:
                if "cannot be reached" not in seat.process.output():
                    raise

    def deaths(self):
        """The processes that ended although no fault touched them."""
        return [seat.process for seat in self.seats if seat.process.popen.poll() is not None]
