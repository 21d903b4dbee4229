"""The views start, signal and cancel runs. None of them waits for one."""

import hmac
import json
from datetime import timedelta

from django import forms
from django.conf import settings
from django.db import transaction
from django.http import HttpResponse, HttpResponseForbidden, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from providers import bank, carrier

from shop.models import Order, Product
from shop.rescue import client, ensure_run
from wavegraph.django import submit_on_commit


class OrderForm(forms.ModelForm):
    quantity = forms.IntegerField(min_value=1, max_value=100)

    class Meta:
        model = Order
        fields = ("customer", "product", "quantity")


@require_POST
@transaction.atomic
def place(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    # Before the commit, a worker would not find the row. If the submit then fails, shop/rescue.py makes up for it.
    submit_on_commit("order", order.run_input, run_id=order.run_id, robust=True)
    return redirect("order", order.pk)


@require_POST
def cancel(request, pk):
    order = get_object_or_404(Order, pk=pk)
    ensure_run(order)
    client().get(order.run_id).cancel()
    return redirect("order", pk)


@require_POST
def payment_webhook(request):
    """The bank knows its payment and not our run. It may call early, and more than once."""
    if not hmac.compare_digest(request.headers.get("Signature", "").encode(), bank.sign(request.body).encode()):
        return HttpResponseForbidden()
    event = json.loads(request.body)
    client().signal("paid", match=event["payment_id"], id=event["id"], keep=timedelta(days=7))
    return HttpResponse(status=204)


def index(request):
    context = {
        "products": Product.objects.order_by("name"),
        "orders": [describe(order) for order in Order.objects.order_by("-pk")[:20]],
        "bank_is_down": bank.is_down(),
        "carrier_is_down": carrier.is_down(),
    }
    return render(request, "index.html", context)


def order(request, pk):
    """JSON for curl. A browser goes to the front page, which shows the same."""
    if request.get_preferred_type(["application/json", "text/html"]) == "text/html":
        return redirect("index")
    return JsonResponse(describe(get_object_or_404(Order, pk=pk)))


def describe(order):
    return {
        "id": order.pk,
        "status": order.status,
        "product": order.product_id,
        "quantity": order.quantity,
        "stock": order.product.stock,
        "payment": bank.statement(order.payment_id),
        "messages": [message.text for message in order.messages.all()],
        "run": f"{settings.RUNS_PAGE}/#/run?id={order.run_id}",
    }
