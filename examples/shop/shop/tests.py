"""`python manage.py test`. The flows run in this process, with no Redis and no worker, and their waits are skipped."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from django.test import TransactionTestCase
from providers import bank
from providers.models import Outage, Parcel, Payment

from shop.flows import order_flow, sales_flow
from shop.models import DailySales, Invoice, Order, Product
from wavegraph import Signal
from wavegraph.testing import crash_test, run_graph


def pay(receive):
    """The customer pays, and the bank's webhook arrives."""
    bank.pay(receive["match"])
    return Signal("paid")


class OrderFlowTests(TransactionTestCase):  # nodes run on other threads, which would not see a TestCase's rows
    def setUp(self):
        for model in (Order, Payment, Parcel):
            model.objects.all().delete()
        mug, _ = Product.objects.update_or_create(name="mug", defaults={"cents": 1200, "stock": 10})
        self.order = Order.objects.create(pk=1, customer="Ada", product=mug, quantity=2)

    def books(self):
        payments = list(Payment.objects.values_list("paid", "refunded"))
        return {"status": Order.objects.get().status, "stock": Product.objects.get().stock, "payments": payments}

    def test_a_paid_order_is_shipped_and_invoiced(self):
        result = run_graph(order_flow, {"order_id": 1}, signals={"await_payment": pay})

        self.assertEqual(result["label"], "2 x mug for Ada")
        self.assertEqual(self.books(), {"status": "shipped", "stock": 8, "payments": [(2400, 0)]})
        self.assertEqual(Order.objects.get().invoice.cents, 2400)

    def test_the_customer_is_reminded_after_three_days(self):
        result = run_graph(order_flow, {"order_id": 1}, signals={"await_payment": iter([None, Signal("paid")])})

        self.assertEqual(timedelta(milliseconds=result["_ms"]).days, 3)
        self.assertEqual(self.order.messages.first().text, "Please pay within four days.")
        self.assertEqual(result["_status"], "done")

    def test_an_unpaid_order_gives_its_stock_back_after_a_week(self):
        result = run_graph(order_flow, {"order_id": 1})

        self.assertEqual(timedelta(milliseconds=result["_ms"]).days, 7)
        self.assertEqual(self.books(), {"status": "failed", "stock": 10, "payments": [(0, 0)]})

    def test_nobody_is_charged_for_what_is_sold_out(self):
        Product.objects.update(stock=1)

        run_graph(order_flow, {"order_id": 1})

        self.assertEqual(self.books(), {"status": "failed", "stock": 1, "payments": []})

    def test_the_nightly_job_adds_up_the_day_before_in_berlin(self):
        night = datetime(2026, 3, 2, 2, tzinfo=ZoneInfo("Europe/Berlin"))
        Invoice.objects.create(order=self.order, cents=2400)
        Invoice.objects.update(issued="2026-02-28T23:30Z")

        for time in (night, night, night - timedelta(days=1)):
            run_graph(sales_flow, scheduled_for=time)

        sales = DailySales.objects.order_by("day").values_list()
        self.assertEqual(list(sales), [(date(2026, 2, 28), 0, 0), (date(2026, 3, 1), 1, 2400)])

    def test_a_failed_shipment_is_refunded_once_wherever_the_process_dies(self):
        Outage.objects.create(provider="carrier")

        crash_test(
            order_flow,
            {"order_id": 1},
            signals={"await_payment": pay},
            reset=self.setUp,
            effects=self.books,
            varying=["payment_id"],
        )

        self.assertEqual(self.books(), {"status": "failed", "stock": 10, "payments": [(2400, 2400)]})
