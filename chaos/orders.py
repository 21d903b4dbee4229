"""An order flow with every kind of wait, undo and `on_end`. Its nodes tell the witness all that they do."""

import time

from chaos.graphs import released, setting
from chaos.shop import add_tax
from chaos.witness import begin, testify, witnessed
from wavegraph import START, DoNotRetry

LINES = ["book", "lamp"]
CHARGES = 1 + len(LINES)
DEPOT = "depot"
"""The key that all orders share. A signal that a cancelled order was offered must pass to another."""

COOL_OFF_SECONDS = 1
TASK_TIMEOUT_SECONDS = 5


def charge(ctx):
    testify("charge", ctx, key=ctx.idempotency_key)


def refund(state, ctx):
    begin(state, ctx)
    testify("refund", ctx, key=ctx.idempotency_key, charge=ctx.undoing.idempotency_key)


@witnessed
def deposit(state, ctx):
    ctx.step("charge", charge, ctx)
    began = ctx.step("clock", time.time)
    ctx.sleep(COOL_OFF_SECONDS)
    return {"has_cooled_off": time.time() - began >= COOL_OFF_SECONDS, "lines": LINES}


def charge_line(line, state, ctx):
    charge(ctx)
    return begin(state, ctx)


def refund_line(line, state, ctx):
    refund(state, ctx)


def receive(ctx, place, name, **options):
    """`place` tells the visit's receives apart. A signal's value is its id, which no other signal has."""
    if signal := ctx.receive(name, **options):
        testify("received", ctx, place=place, signal=signal.value)
    return signal and signal.value


@witnessed
def collect(state, ctx):
    receive(ctx, "payment", "paid", match=ctx.run_id)
    receive(ctx, "stock", "restocked", match=DEPOT)
    return {"parcels": [receive(ctx, f"parcel {number}", "packed") for number in (1, 2)]}


@witnessed
def tax(state, ctx):
    return {"taxed": ctx.task(add_tax.s(state["n"]), timeout=TASK_TIMEOUT_SECONDS)}


@witnessed
def bill(state, ctx):
    given = {"order": ctx.run_id, "n": state["n"]}
    ctx.spawn("receipt", given)
    return {"invoiced": ctx.call("invoice", given)["out"]}


@witnessed
def ship(state, ctx):
    receive(ctx, "one too many", "packed", timeout=0)
    if state["fate"] == "fails":
        raise DoNotRetry("the carrier refuses it")
    if state["fate"] != "ships":
        ctx.sleep(86_400)  # The deadline or the cancel finds it here at the latest.
    return {}


def notify(result, ctx):
    testify("ended", ctx, key=ctx.idempotency_key, status=result["_status"])
    begin(result, ctx)


order = released("order").edge(START, "deposit", "tax").edge("deposit", "charge", "collect").edge("tax", "bill")
order.edge("charge", "ship").edge("collect", "ship").edge("bill", "ship")
order.node("deposit", deposit, undo=refund).node("tax", tax, retries=100, backoff=0)
order.map("charge", charge_line, over="lines", key="charged", undo=refund_line)
order.node("collect", collect).node("bill", bill).node("ship", ship).on_end(notify)


def child(name):
    """Its second node sees the stamp of the first, so a child that ran twice under one id shows as a double commit."""

    @witnessed
    def begin_child(state, ctx):
        testify("child", ctx, order=state["order"], graph=name, key=ctx.idempotency_key)
        return {}

    graph = released(name).edge(START, "begin").edge("begin", "add").node("begin", begin_child)
    return graph.node("add", setting("out", lambda state: state["n"] + 1))


invoice, receipt = child("invoice"), child("receipt")


def drain(address, state, ctx):
    name, key = address
    count = 0
    while receive(ctx, count, name, match=key, timeout=0):
        count += 1


# After the storm, this receives the signals that are still kept for each key.
leftovers = released("leftovers").edge(START, "drain").map("drain", drain, over="addresses", key="drained")
