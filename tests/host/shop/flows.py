"""It imports a model without calling `django.setup()`, and queries at import."""

import asyncio
import os

from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType
from django.db import connections

from wavegraph import START, Graph


def backend(alias):
    with connections[alias].cursor() as cursor:
        return cursor.execute("select pg_backend_pid()").fetchone()[0]


AT_IMPORT = backend("kept")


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
