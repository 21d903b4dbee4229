"""The kinds of fault. To add one, write a function and give it a weight.

A fault strikes at once and returns how to heal, which then runs on a thread while other faults strike. It returns
`None` if it finds no victim just now.
"""

import os
import random
import signal
import time
from contextlib import suppress

from chaos.fleet import WORKERS
from tests.support.sentinels import DOWN_AFTER_SECONDS
from tests.support.waiting import wait_for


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


def _restart(redis, primary, seconds):
    """The primary is killed, and is usually back before the sentinels give it up."""
    primary.process.kill()
    time.sleep(seconds)
    redis.restart(primary)


def _fail_over(redis, primary, seconds):
    wait_for(lambda: redis.primary() is not primary or redis.ask_for_failover(), "the planned failover")


def _kill_primary(redis, primary, seconds):
    """Its replicas are cut off first, as they never lag on loopback. So it dies with writes that they lack."""
    replicas = [server for server in redis.servers if server is not primary]
    for replica in replicas:
        replica.process.freeze()
    primary.client.client_kill_filter(_type="replica")
    time.sleep(DOWN_AFTER_SECONDS / 4)
    primary.process.kill()
    for replica in replicas:
        replica.process.thaw()
    wait_for(lambda: redis.primary() is not primary, "the failover")
    redis.restart(primary)


REDIS_FAULTS = {"primary killed": _kill_primary, "planned failover": _fail_over, "Redis restarted": _restart}


def _strike_redis(fleet, rng):
    """Redis's faults take turns, because there is time for few: each waits until all its servers are in step again."""
    if fleet.is_redis_busy:
        return None
    fleet.is_redis_busy, redis, seconds = True, fleet.redis, rng.uniform(0, fleet.lease)
    kind = [*REDIS_FAULTS][sum(blow.kind in REDIS_FAULTS for blow in fleet.blows) % len(REDIS_FAULTS)]
    blow = fleet.record(kind, stops_all=True)

    def strike_and_heal():
        REDIS_FAULTS[kind](redis, redis.primary(), seconds)
        wait_for(redis.takes_writes, "a primary with a replica")
        blow.ended = time.time()
        wait_for(lambda: fleet.is_calm or redis.is_whole(), "Redis to be whole again")
        fleet.is_redis_busy = False

    return strike_and_heal


WEIGHTS = {
    _strike_process("worker killed", WORKERS, spare=2, freezes=False): 4,
    _strike_process("worker frozen", WORKERS, spare=2, freezes=True): 3,
    _strike_process("coordinator killed", ["coordinator"], spare=0, freezes=False): 2,
    _strike_process("coordinator frozen", ["coordinator"], spare=0, freezes=True): 1,
    _strike_child("child killed", signal.SIGKILL): 3,
    _strike_child("child frozen", signal.SIGSTOP): 2,
    _strike_redis: 3,
}


def strike_shop(fleet):
    """Kill the shop's Celery worker, and start another. Its tasks are lost, and `ctx.task` must time out and retry."""
    with fleet.choosing:
        seat = _take(fleet, random, ["shop"], spare=0)
    if seat:
        fleet.shop_faults += 1
        seat.process.kill()
        fleet.refill(seat)
        seat.is_busy = False


def strike(fleet, rng):
    """A random fault, as soon as one finds a victim. Returns how to heal it."""
    while True:
        with fleet.choosing:
            if heal := rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0](fleet, rng):
                return heal
        time.sleep(0.05)
