from django.urls import path
from providers import views as providers

from shop import views

urlpatterns = [
    path("", views.index, name="index"),
    path("orders", views.place, name="place"),
    path("orders/<int:pk>", views.order, name="order"),
    path("orders/<int:pk>/cancel", views.cancel, name="cancel"),
    path("webhooks/payment", views.payment_webhook, name="payment_webhook"),
    path("bank/<payment_id>/pay", providers.pay, name="pay"),
    path("bank/charges", providers.charges),
    path("bank/down", providers.set_outage, {"provider": "bank", "down": True}, name="bank_down"),
    path("bank/up", providers.set_outage, {"provider": "bank", "down": False}, name="bank_up"),
    path("carrier/down", providers.set_outage, {"provider": "carrier", "down": True}, name="carrier_down"),
    path("carrier/up", providers.set_outage, {"provider": "carrier", "down": False}, name="carrier_up"),
]
