"""Nodes as teams write them, in a process that reports to Sentry."""

import asyncio
import decimal
import gc
import json
import logging
import os
import sys
import weakref
from contextvars import ContextVar
from dataclasses import dataclass

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from wavegraph import START, DoNotRetry, Graph, on_worker_start


class ToFile(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open(os.environ["SENTRY_FILE"], "a") as file:  # noqa: PTH123
                print(json.dumps(event), file=file)


sentry_sdk.init(
    dsn="http://key@127.0.0.1/1",
    transport=ToFile,
    add_full_stack=True,
    integrations=[LoggingIntegration(event_level=logging.ERROR)] if os.environ.get("SENTRY_READS_LOG") else [],
)
gc.disable()  # so that a cycle shows


def add(name, node, **options):
    graph = globals()[f"{name}_graph"] = Graph(name).node("n", node, backoff=0, **options).edge(START, "n")
    return graph


def add_both(node, **options):
    """As `NAME` and as `async_NAME`."""

    async def awaited(state, ctx):
        return node(state, ctx)

    return add(node.__name__, node, **options), add(f"async_{node.__name__}", awaited, **options)


TENANT, IMPORTED, HOOKED, AWAITED = (ContextVar(name, default=None) for name in "abcd")
IMPORTED.set("import")
decimal.getcontext().prec = 6
on_worker_start(lambda: HOOKED.set("hook"))


@on_worker_start
async def async_hook():
    AWAITED.set("async hook")


def tenant(state, ctx):
    found = [TENANT.get(), str(decimal.Decimal(1) / 3), sentry_sdk.get_isolation_scope()._tags.get("tenant")]
    TENANT.set("acme")
    decimal.getcontext().prec = 2
    sentry_sdk.set_tag("tenant", "acme")
    return {"found": found, "given": [IMPORTED.get(), HOOKED.get(), AWAITED.get()]}


for each in add_both(tenant):
    each.node("after", lambda state: {"after": TENANT.get()})
    each.router("n", lambda state: TENANT.get(), {"acme": "after"})
del each


class Unreadable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


class Empty(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    code: str


ERRORS = {kind.__name__: kind for kind in (Unreadable, Unprintable, Empty, Frozen, DoNotRetry, OSError, ValueError)}


def raises(state, ctx):
    raise ERRORS[state["error"]]("no")


async def grouped(state, ctx):
    async def fail(name):
        raise ERRORS[name](f"attempt {ctx.attempt}")

    async def inner():
        async with asyncio.TaskGroup() as group:
            for name in state["raise"]:
                group.create_task(fail(name))

    async with asyncio.TaskGroup() as group:
        group.create_task(inner())


add_both(raises)
add("grouped", grouped, retries=2)
add("grouped_by_class", grouped, retries=2, retry_on=OSError)
add("grouped_by_group_function", grouped, retries=2, retry_on=lambda group: group.split(OSError)[1] is None)
add("grouped_by_function", grouped, retries=2, retry_on=lambda error: not isinstance(error, ValueError))


async def exits(state):
    await asyncio.gather(asyncio.to_thread(sys.exit, 2))


add("exits", exits)


class Ballast:
    pass


ALIVE = weakref.WeakSet()


def heavy(state, ctx):
    ballast = Ballast()
    ALIVE.add(ballast)
    raise ValueError("no")


async def heavy_task(state, ctx):
    ballast = Ballast()
    ALIVE.add(ballast)
    task = asyncio.create_task(asyncio.to_thread(heavy, state, ctx))
    await task


add_both(heavy)
add("heavy_task", heavy_task)
add("alive", lambda state: {"alive": len(ALIVE)})


def charge(state, ctx):
    token = state.get("_token", "none")
    backwards = token[::-1]  # noqa: F841
    try:
        raise ExceptionGroup(f"checks of {token}", [KeyError(token)])
    except ExceptionGroup as group:
        error = ConnectionError(f"refused {token}")
        error.add_note(f"sent {token}")
        raise error from group


add_both(charge, retries=1)
add("misfit", lambda state: {"bad": object(), "_token": os.environ["TOKEN"]})
add("routed", lambda state: {"_token": os.environ["TOKEN"]}).router("n", charge, {"again": "n"})


def crumbs(state, ctx):
    sentry_sdk.add_breadcrumb(message="query", data={"db.params": (state["_token"], state["_token"].encode())})
    backwards = state["_token"][::-1]  # noqa: F841
    try:
        raise KeyError(state["_token"])
    except KeyError:
        sentry_sdk.capture_exception()
    raise ValueError("no")


add_both(crumbs)
