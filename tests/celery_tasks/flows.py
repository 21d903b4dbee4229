"""The shop's graphs. Each node imports the tasks itself, so a worker that polls may not have loaded the app."""

import asyncio

from celery import signature

from wavegraph import START, Graph, TaskFailed


def everything(state, ctx):
    from tests.celery_tasks import shop

    try:
        ctx.task(shop.add_tax.s(1) | shop.charge.si(state["path"], 1) | shop.add_tax.s())
    except TaskFailed as error:
        failure = [error.task, error.type, "declined" in error.traceback]
    return {
        "failure": failure,
        "routed": ctx.task(shop.add_tax.s(100)),
        "typed": ctx.task(shop.invoice.s().set(countdown=0.1)),
        "retries": ctx.task(shop.retrying.s()),
        "chained": ctx.task(shop.add_tax.s(16) | shop.replaced.s() | signature("add_tax", app=shop.app)),
    }


def pay(state, ctx):
    from tests.celery_tasks import shop

    task = shop.charge.s(state["path"], state.get("declines", 0), state.get("_card", ""))
    return {"paid": ctx.task(task.set(countdown=state.get("countdown")))}


async def tax(amount, ctx):
    from tests.celery_tasks import shop

    await asyncio.sleep(0)
    return ctx.task(shop.add_tax.s(amount))


tour = Graph("tour").node("tour", everything).edge(START, "tour")
payment = Graph("payment").node("pay", pay, retries=1, backoff=0).edge(START, "pay")
taxes = Graph("taxes").map("tax", tax, over="amounts", key="taxed").edge(START, "tax")
nested = Graph("nested").node("inner", taxes).edge(START, "inner")
