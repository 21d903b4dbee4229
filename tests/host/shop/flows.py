"""It imports a model without calling `django.setup()`, and queries at import."""

import asyncio
import gc
import os
import warnings

from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType
from django.db import connections, transaction
from pydantic import BaseModel, field_validator

from wavegraph import START, Graph


def backend(alias):
    with connections[alias].cursor() as cursor:
        return cursor.execute("select pg_backend_pid()").fetchone()[0]


AT_IMPORT = backend("kept")
gc.disable()  # so that only wavegraph closes a connection


def plain(state):
    return {"backend": backend(state["alias"]), "at_import": AT_IMPORT, "process": os.getpid()}


async def orm(state):
    query = f"select pg_backend_pid() as id, '' as app_label, '{state['alias']}' as model"
    [row] = [row async for row in ContentType.objects.using(state["alias"]).raw(query)]
    assert row.id == await sync_to_async(backend)(state["alias"])
    return {"backend": row.id}


async def to_thread(state):
    return await asyncio.to_thread(plain, state)


async def step(state, ctx):
    return await ctx.astep("query", plain, state)


a, b, c, d = (Graph(node.__name__).node("n", node).edge(START, "n") for node in (plain, orm, to_thread, step))


async def item(_):
    return await sync_to_async(backend)("checked")


wide = Graph("wide").map("n", item, over="items", key="backends").edge(START, "n")


def wait_for_lock():
    with connections["default"].cursor() as cursor:
        cursor.execute("select pg_advisory_xact_lock(1)")


async def abandons(state):
    query = asyncio.ensure_future(sync_to_async(wait_for_lock)())
    while not await asyncio.to_thread(is_waiting):
        pass
    query.cancel()


def is_waiting():
    with connections["default"].cursor() as cursor:
        return cursor.execute("select count(*) from pg_locks where not granted").fetchone()[0]


abandoning = Graph("abandons").node("n", abandons).edge(START, "n")
bounded = Graph("bounded").node("n", orm, timeout=20).edge(START, "n")


class Checked(BaseModel):
    alias: str

    @field_validator("alias")
    @classmethod
    def is_reachable(cls, alias):
        backend(alias)
        return alias


async def validated(state: Checked):
    return {"alias": "default"}


validating = Graph("validated", state=Checked).node("n", validated).edge(START, "n")


def in_transaction(state):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        a.run(state)
        with transaction.atomic():
            a.run(state)
    return {"warnings": [[each.category.__name__, each.filename, str(each.message)] for each in caught]}


transacting = Graph("in_transaction").node("n", in_transaction).edge(START, "n")
