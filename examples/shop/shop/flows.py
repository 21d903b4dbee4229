"""What happens to an order, and each night. The state holds ids, and each node loads the rows that it needs."""

from datetime import timedelta

from django.db import OperationalError
from django.db.models import Count, Sum
from providers import bank, carrier

from shop.models import DailySales, Invoice, Order
from shop.tasks import print_label
from wavegraph import START, DoNotRetry, Graph, Node


def order_of(state):
    return Order.objects.get(pk=state["order_id"])


def reserve(state, ctx):
    order = order_of(state)
    order.update(status=Order.Status.OPEN)  # a retry comes back here, after the order has failed
    order.reserve(key=ctx.idempotency_key)


def release(state, ctx):
    order_of(state).release(key=ctx.undoing.idempotency_key)


def charge(state, ctx):
    order = order_of(state)
    payment_id = bank.charge(order.cents, key=ctx.idempotency_key)
    order.update(payment_id=payment_id)
    return {"payment_id": payment_id}


def refund(state, ctx):
    # By key, because a charge that crashed half-way has left no payment_id.
    bank.void(key=ctx.undoing.idempotency_key)


def await_payment(state, ctx):
    if ctx.receive("paid", match=state["payment_id"], timeout=timedelta(days=3)):
        return
    ctx.step("remind", order_of(state).tell, "Please pay within four days.", key=ctx.idempotency_key)
    if not ctx.receive("paid", match=state["payment_id"], timeout=timedelta(days=4)):
        raise DoNotRetry("not paid within a week")


def label(state, ctx):
    return {"label": ctx.task(print_label.s(state["order_id"]))}


def ship(state, ctx):
    return {"tracking": carrier.book(state["label"], key=ctx.idempotency_key)}


def recall(state, ctx):
    carrier.cancel(key=ctx.undoing.idempotency_key)


def close(result, ctx):
    """Runs after any end, once the undoing is over."""
    order = order_of(result)
    if result["_status"] == "done":
        order.update(status=Order.Status.SHIPPED)
        order.tell(f"Your order is on its way: {result['tracking']}.", key=ctx.idempotency_key)
        # A run of its own, so that a failed invoice does not undo a shipped order.
        ctx.spawn(invoice_flow, {"order_id": order.pk}, run_id=f"invoice-{order.pk}")
    else:
        order.update(status=Order.Status.CANCELLED if result["_status"] == "cancelled" else Order.Status.FAILED)
        payment = bank.statement(order.payment_id)  # an undo may have failed or been skipped, so ask the bank
        refunded = f" We have refunded {payment['refunded']} cents." if payment and payment["refunded"] else ""
        order.tell(f"Your order is off.{refunded}", key=ctx.idempotency_key)


def issue_invoice(state):
    order = order_of(state)
    invoice, _ = Invoice.objects.get_or_create(order=order, defaults={"cents": order.cents})
    return {"number": invoice.pk}


def send_invoice(state, ctx):
    order_of(state).tell(f"Here is invoice {state['number']}.", key=ctx.idempotency_key)


def add_up_sales(state, ctx):
    """Of the day before the run's own time, so that a late run or a backfill adds up the right one."""
    midnight = ctx.scheduled_for.replace(hour=0, minute=0, second=0)
    start = midnight - timedelta(days=1)
    invoices = Invoice.objects.filter(issued__gte=start, issued__lt=midnight)
    totals = invoices.aggregate(invoices=Count("pk"), cents=Sum("cents", default=0))
    DailySales.objects.update_or_create(day=start.date(), defaults=totals)
    return totals


# These options are shared, and an undo has those of its node.
patient = Node(retries=10, retry_on=(ConnectionError, OperationalError))

order_flow = Graph("order", labels=["customer"])
order_flow.node("reserve", reserve, patient, undo=release)
order_flow.node("charge", charge, patient, retries=2, undo=Node(refund, retries=10))
order_flow.node("await_payment", await_payment, patient)
order_flow.node("label", label, retries=2)
order_flow.node("ship", ship, patient, retries=2, undo=Node(recall, retries=10))
order_flow.edge(START, "reserve").edge("reserve", "charge").edge("charge", "await_payment")
order_flow.edge("await_payment", "label").edge("label", "ship")
order_flow.on_end(close, retries=10)

invoice_flow = Graph("invoice")
invoice_flow.node("issue", issue_invoice, patient).node("send", send_invoice, patient)
invoice_flow.edge(START, "issue").edge("issue", "send")

sales_flow = Graph("sales").node("add_up", add_up_sales, patient).edge(START, "add_up")
sales_flow.schedule("nightly", cron="0 2 * * *", tz="Europe/Berlin", if_busy="queue", catch_up=timedelta(days=7))
