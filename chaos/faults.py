"""The kinds of fault. To add one, write a function and give it a weight.

A fault strikes at once and returns how to heal, which then runs on a thread while other faults strike. It returns
`None` if it finds no victim just now.
"""

import os
import signal
import time
from contextlib import suppress

WORKERS = ("prefork", "threads")


def _take(fleet, rng, roles, spare):
    """One of those that are well, leaving `spare` of them alone."""
    free = fleet.free(*roles)
    if len(free) <= spare:
        return None
    seat = rng.choice(free)
    seat.is_busy = True
    return seat


def _strike_process(kind, roles, spare, freezes):
    def fault(fleet, rng):
        if not (seat := _take(fleet, rng, roles, spare)):
            return None
        blow = fleet.record(kind, seat.pids(), stops_all=not fleet.free(*roles))
        seconds = rng.uniform(0.25, 2) * fleet.lease
        seat.process.freeze() if freezes else seat.process.kill()

        def heal():
            if freezes:
                time.sleep(seconds)
                seat.process.thaw()
            else:
                fleet.refill(seat)
            blow.ended, seat.is_busy = time.time(), False

        return heal

    return fault


def _strike_child(kind, number):
    def fault(fleet, rng):
        children = [pid for seat in fleet.free("prefork") for pid in seat.pids()[1:]]
        if not children:
            return None
        pid, seconds = rng.choice(children), rng.uniform(0.25, 2) * fleet.lease
        blow = fleet.record(kind, [pid])
        with suppress(ProcessLookupError):
            os.kill(pid, number)

        def heal():
            if number == signal.SIGSTOP:
                time.sleep(seconds)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
            blow.ended = time.time()

        return heal

    return fault


def restart_redis(fleet, rng):
    if fleet.is_redis_busy:
        return None
    fleet.is_redis_busy, seconds = True, rng.uniform(0, fleet.lease)
    blow = fleet.record("Redis restarted", stops_all=True)
    fleet.server.process.kill()

    def heal():
        time.sleep(seconds)
        fleet.server.start()
        blow.ended, fleet.is_redis_busy = time.time(), False

    return heal


WEIGHTS = {
    _strike_process("worker killed", WORKERS, spare=2, freezes=False): 4,
    _strike_process("worker frozen", WORKERS, spare=2, freezes=True): 3,
    _strike_process("coordinator killed", ["coordinator"], spare=0, freezes=False): 2,
    _strike_process("coordinator frozen", ["coordinator"], spare=0, freezes=True): 1,
    _strike_child("child killed", signal.SIGKILL): 3,
    _strike_child("child frozen", signal.SIGSTOP): 2,
    restart_redis: 1,
}


def strike(fleet, rng):
    """A random fault, as soon as one finds a victim. Returns how to heal it."""
    while True:
        with fleet.choosing:
            if heal := rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0](fleet, rng):
                return heal
        time.sleep(0.05)
