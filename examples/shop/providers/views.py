import json
from contextlib import closing
from http.client import HTTPConnection

from django.http import HttpResponseNotFound, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from providers import bank
from providers.models import Outage


@require_POST
def pay(request, payment_id):
    """The bank takes the money and calls the shop's webhook. It calls twice, as real banks sometimes do."""
    if not bank.pay(payment_id):
        return HttpResponseNotFound("There is no such payment, or it is void.\n")
    event = json.dumps({"id": f"evt_{payment_id}", "payment_id": payment_id})
    for _ in range(2):
        with closing(HTTPConnection("127.0.0.1", request.get_port(), timeout=30)) as shop:
            shop.request("POST", reverse("payment_webhook"), event, {"Signature": bank.sign(event)})
            if (status := shop.getresponse().status) >= 300:
                raise ConnectionError(f"the shop's webhook answered {status}")
    return redirect("index")


def charges(request):
    return JsonResponse({"charges": bank.charges()})


@require_POST
def set_outage(request, provider, down):
    if down:
        Outage.objects.get_or_create(provider=provider)
    else:
        Outage.objects.filter(provider=provider).delete()
    return redirect("index")
