"""What the nodes say of themselves, in a file. It owes nothing to the record that is being judged."""

import asyncio
import json
import os
import random
import time
from functools import wraps
from pathlib import Path
from uuid import uuid4

from wavegraph import BlobStoreUnavailable, DoNotRetry, Suspended, TaskFailed

VARIABLE = "CHAOS_TESTIMONY"
MEAN_SECONDS = 0.15


def testify(kind, ctx, **details):
    work = f"{ctx.node}/{ctx.visit}/{ctx.item}"
    line = json.dumps({"kind": kind, "run": ctx.run_id, "work": work, "pid": os.getpid(), "at": time.time(), **details})
    with Path(os.environ[VARIABLE]).open("ab", buffering=0) as file:  # one write, so lines do not mingle
        file.write(f"{line}\n".encode())
    return work


def testimony(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def stamp(work):
    """Differs from start to start. If two stamps of one piece of work are ever seen, it was committed twice."""
    return {"work": work, "stamp": uuid4().hex}


def stamps_in(value):
    if isinstance(value, dict):
        return [value] if "stamp" in value else stamps_in(list(value.values()))
    return [each for member in value for each in stamps_in(member)] if isinstance(value, list) else []


def begin(state, ctx):
    """Note a start and the stamps that it can see, take a little time, and return its own stamp."""
    work = testify("start", ctx, saw=stamps_in(state))
    time.sleep(random.uniform(0, 2 * MEAN_SECONDS))
    return stamp(work)


async def abegin(state, ctx):
    """`begin` for an async node."""
    work = testify("start", ctx, saw=stamps_in(state))
    await asyncio.sleep(random.uniform(0, 2 * MEAN_SECONDS))
    return stamp(work)


def witnessed(function):
    @wraps(function)
    def node(state, ctx):
        own = begin(state, ctx)
        try:
            return function(state, ctx) | {f"by_{ctx.node}": own}
        except (Suspended, TaskFailed, BlobStoreUnavailable, DoNotRetry):
            testify("stopped", ctx)
            raise

    return node
