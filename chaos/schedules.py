"""Two schedules that fire throughout the storm, and their audit. One is declared, so it meets every deploy."""

import math
import time
from collections import defaultdict
from contextlib import suppress

from chaos import witness
from chaos.graphs import released
from wavegraph import START, RedisUnavailable

EVERY = 5
NAMES = ("declared", "made")


def note_time(state, ctx):
    witness.testify("fired", ctx, schedule=state["name"], time=ctx.scheduled_for.timestamp(), key=ctx.idempotency_key)


def options_of(name):
    return {"every": EVERY, "if_busy": "queue", "input": {"name": name}}


tick = released("tick").node("note", note_time).edge(START, "note").schedule("declared", **options_of("declared"))


def start(client):
    """Returns a time from which both fire."""
    client.schedule("made", "tick", **options_of("made"))
    return time.time()


def stop(client):
    """Returns whether both have stopped."""
    with suppress(RedisUnavailable):
        for name in NAMES:
            client.schedule(name).pause()
        return True


def times_between(began, ended):
    return range(math.ceil(began / EVERY) * EVERY, int(ended) + 1, EVERY)


def wait_for_all(times, path, patience):
    """Until each time has run, or no further one has for `patience` seconds."""
    fewest, since = math.inf, time.monotonic()
    while fewest and time.monotonic() - since < patience:
        time.sleep(0.1)
        if (left := len(violations(times, witness.testimony(path))["scheduled times lost"])) < fewest:
            fewest, since = left, time.monotonic()


def violations(times, testimony):
    """A run's idempotency key is its own, so a time that has two was fired twice."""
    keys = defaultdict(set)
    for line in testimony:
        if line["kind"] == "fired":
            keys[line["schedule"], line["time"]].add(line["key"])
    return {
        "scheduled times lost": [f"{name}@{at}" for name in NAMES for at in times if (name, at) not in keys],
        "scheduled times fired twice": [f"{name}@{at:.0f}" for (name, at), seen in keys.items() if len(seen) > 1],
    }
