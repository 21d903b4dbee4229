"""A view that dies between its commit and its submit leaves an order with no run. This schedule gives it one."""

from functools import cache

from shop.models import Order
from wavegraph import START, Client, Graph

client = cache(Client)  # made at first use, so that `manage.py` works without WAVEGRAPH_URL


def ensure_run(order):
    """Submit the order's run, as its view meant to. If the view did, this only finds that run."""
    if not order.submitted:
        client().submit("order", order.run_input, run_id=order.run_id)
        order.update(submitted=True)


def submit_missing(state):
    for order in Order.objects.filter(submitted=False):
        ensure_run(order)


rescue_flow = Graph("rescue").node("submit_missing", submit_missing).edge(START, "submit_missing")
rescue_flow.schedule("rescue", every=300)
