"""The shop's order: it reserves, charges, receives the webhook, calls a Celery task for the label, and ships."""

import time
from collections.abc import Callable
from functools import wraps

import django
from celery.signals import task_prerun

from benchmarks.rig import require

django.setup()

from providers import bank, carrier  # noqa: E402
from shop.flows import invoice_flow, order_flow  # noqa: E402, F401
from shop.models import Order, Product  # noqa: E402
from shop.rescue import client  # noqa: E402
from shop.tasks import print_label  # noqa: E402

CHARGE, LABEL, BOOKING = 0.4, 0.2, 0.3
SECONDS = CHARGE + LABEL + BOOKING


def taking(seconds: float, call: Callable) -> Callable:
    @wraps(call)
    def slowed(*arguments: object, **options: object) -> object:
        until = time.monotonic() + seconds
        value = call(*arguments, **options)
        time.sleep(max(0, until - time.monotonic()))
        return value

    return slowed


def charge_and_pay(cents: int, key: str, charge: Callable = bank.charge) -> str:
    """The customer pays at once, so that the run never waits for a person."""
    payment_id = charge(cents, key)
    client().signal("paid", match=payment_id)
    return payment_id


bank.charge, carrier.book = taking(CHARGE, charge_and_pay), taking(BOOKING, carrier.book)


@task_prerun.connect
def print_slowly(task: object, **_: object) -> None:
    if task.name == print_label.name:
        time.sleep(LABEL)


def run() -> float:
    mug, _ = Product.objects.get_or_create(name="mug", defaults={"cents": 1200, "stock": 1_000_000})
    order = Order.objects.create(customer="benchmark", product=mug, quantity=1)
    began = time.monotonic()
    client().submit("order", order.run_input).result()
    seconds = time.monotonic() - began
    order.refresh_from_db()
    require(order.status == Order.Status.SHIPPED, f"an order that is {order.status}")
    return seconds
