from django.conf import settings
from django.db.models import F
from django.utils.crypto import salted_hmac

from providers.models import Outage, Payment


def charge(cents, key):
    """Ask the customer for money, and return the payment's id. A webhook follows when they have paid."""
    if is_down():
        raise ConnectionError("the bank is away")
    payment, _ = Payment.objects.get_or_create(key=key, defaults={"cents": cents})
    return payment.id


def pay(payment_id):
    """What the customer does. Returns False if there is no such payment, or it is void."""
    return bool(Payment.objects.filter(id=payment_id, void=False).update(paid=F("cents")))


def void(key):
    """Refund what was paid under this key, and take no more, even if the charge has yet to arrive.

    An outage does not affect this.
    """
    Payment.objects.get_or_create(key=key)
    Payment.objects.filter(key=key, void=False).update(void=True, refunded=F("refunded") + F("paid"))


def statement(payment_id):
    return Payment.objects.filter(id=payment_id).values("id", "cents", "paid", "refunded").first()


def charges():
    return list(Payment.objects.filter(cents__gt=0).values("id", "cents", "paid", "refunded"))


def is_down():
    return Outage.objects.filter(provider="bank").exists()


def sign(body):
    return salted_hmac("webhook", body, secret=settings.BANK_WEBHOOK_SECRET, algorithm="sha256").hexdigest()
