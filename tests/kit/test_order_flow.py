"""`crash_test` on one flow that sleeps, receives, calls, spawns, sends a Celery task, undoes and has an `on_end`."""

from datetime import timedelta

import pytest
from celery import Celery

from wavegraph import START, DoNotRetry, Graph, Signal
from wavegraph.testing import CrashTestFailed, crash_test

app = Celery("kit-orders", set_as_current=False)


@app.task(name="add_tax", shared=False)
def add_tax(amount):
    return amount + 7


class Shop:
    """All its services honour idempotency keys."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.charges, self.refunds, self.letters = {}, {}, {}

    def effects(self):
        return {name: sorted(getattr(self, name).values()) for name in ("charges", "refunds", "letters")}

    def charge(self, state, ctx):
        self.charges[ctx.idempotency_key] = ctx.task(add_tax.s(state["amount"]))
        ctx.sleep(timedelta(days=1))

    def refund(self, state, ctx):
        self.refunds[ctx.undoing.idempotency_key] = self.charges[ctx.undoing.idempotency_key]

    def refund_without_key(self, state, ctx):
        self.refunds[object()] = self.charges[ctx.undoing.idempotency_key]

    def mail(self, state, ctx):
        self.letters[ctx.idempotency_key] = state.get("letter") or state["_status"]

    def crash(self, undo, *, ships):
        def collect(state, ctx):
            return {"paid": ctx.receive("paid", match="pay_1").value, "parcel": ctx.receive("packed").value}

        def bill(state, ctx):
            ctx.spawn("letter", {"letter": "receipt"})
            ctx.call("letter", {"letter": "invoice"})

        def ship(state):
            if not ships:
                raise DoNotRetry("the carrier refuses it")

        order = Graph("order").edge(START, "charge").edge("charge", "collect", "bill").on_end(self.mail)
        order.node("charge", self.charge, undo=undo).node("collect", collect).node("bill", bill)
        order.node("ship", ship).edge("collect", "ship").edge("bill", "ship")
        return crash_test(
            order,
            {"amount": 30},
            signals={"collect": lambda receive: Signal(receive["names"][0], 1)},
            children={"letter": Graph("letter").node("mail", self.mail).edge(START, "mail")},
            reset=self.reset,
            effects=self.effects,
        )


@pytest.fixture
def shop():
    return Shop()


def test_an_order_that_ships_is_charged_once(shop):
    report = shop.crash(shop.refund, ships=True)

    assert {"charge", "collect", "bill", "mail", "_on_end"} <= set(report.repeated)
    assert shop.effects() == {"charges": [37], "refunds": [], "letters": ["done", "invoice", "receipt"]}


def test_an_order_that_fails_is_refunded_once(shop):
    report = shop.crash(shop.refund, ships=False)

    assert "charge:undo" in report.repeated
    assert shop.effects() == {"charges": [37], "refunds": [37], "letters": ["failed", "invoice", "receipt"]}


def test_an_undo_that_ignores_the_key_is_found(shop):
    with pytest.raises(CrashTestFailed, match=r"'charge:undo'.*\[37, 37\]"):
        shop.crash(shop.refund_without_key, ships=False)
