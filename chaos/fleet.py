"""The cluster under test: Redis behind Sentinel, two coordinators, four workers, and the shop's worker."""

import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import psutil

from tests.support.processes import Process

WORKERS = ("prefork", "threads", "asyncio")
MODULES = ("chaos.graphs", "chaos.orders", "chaos.papers", "chaos.schedules")
READY = {"coordinator": "is ready", "shop": "ready.", **dict.fromkeys(WORKERS, "serves")}
SHOP_WORKER = "celery --app chaos.shop worker --pool threads --concurrency 8 --loglevel info --without-mingle"


@dataclass
class Seat:
    """A place that is filled again when its process is killed."""

    role: str
    start: partial
    process: Process
    is_busy: bool = False
    """A fault has it, or it is still starting."""

    def wait_until_ready(self):
        self.process.wait_for_line(READY[self.role])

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
    def __init__(self, redis, cluster, lease, pools):
        self.redis = redis
        self.lease = lease
        self.blows = []
        self.deploys = []
        self.shop_faults = 0
        self.choosing = threading.Lock()
        """Held while a victim is chosen."""
        self.is_redis_busy = False
        self.is_calm = False
        """The last fault has struck."""
        self.is_over = False
        starts = [("coordinator", partial(cluster.coordinator, wait=False))] * 2
        for pool in islice(cycle(pools), 4):
            start = partial(cluster.worker, *MODULES, pool=pool, concurrency=8, wait=False)
            starts.append((pool, start))
        starts.append(("shop", partial(cluster.start, sys.executable, "-m", *SHOP_WORKER.split())))
        self.seats = [Seat(role, start, start()) for role, start in starts]
        for seat in self.seats:
            seat.wait_until_ready()

    def free(self, *roles):
        return [seat for seat in self.seats if seat.role in roles and not seat.is_busy]

    def record(self, kind, pids=(), stops_all=False):
        self.blows.append(Blow(kind, list(pids), time.time(), stops_all=stops_all))
        return self.blows[-1]

    def deploy(self):
        """Replace the workers, one at a time, with those of a new release. Faults go on meanwhile."""
        if self.is_over:
            return
        self.deploys.append(deploy := Blow("deploy", [], time.time(), stops_all=True))
        workers = [seat for seat in self.seats if seat.role in WORKERS]
        for seat in workers:
            seat.start = partial(seat.start, CHAOS_RELEASE=len(self.deploys))
        for seat in workers:
            while not self._reserve(seat):
                time.sleep(0.05)
            old = seat.process
            self.refill(seat)
            old.popen.terminate()
            old.wait()
            seat.is_busy = False
        deploy.ended = time.time() + self.lease  # until then, runs of the old version wait for it

    def _reserve(self, seat):
        with self.choosing:
            was_free, seat.is_busy = not seat.is_busy, True
            return was_free

    def refill(self, seat):
        """As a supervisor would: a process that finds no primary at its start exits, and is started again."""
        while True:
            seat.process = seat.start()
            try:
                return seat.wait_until_ready()
            except AssertionError:
                if "Traceback" in (output := seat.process.output()) or "Redis at" not in output:
                    raise

    def deaths(self):
        """The processes that ended although no fault touched them."""
        return [seat.process for seat in self.seats if seat.process.popen.poll() is not None]
