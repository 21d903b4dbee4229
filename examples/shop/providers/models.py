from secrets import token_hex

from django.db import models


def new_payment_id():
    return f"pay_{token_hex(6)}"


class Payment(models.Model):
    id = models.TextField(primary_key=True, default=new_payment_id)
    key = models.TextField(unique=True)
    cents = models.PositiveIntegerField(default=0)
    paid = models.PositiveIntegerField(default=0)
    refunded = models.PositiveIntegerField(default=0)
    void = models.BooleanField(default=False)


class Parcel(models.Model):
    key = models.TextField(unique=True)
    label = models.TextField()
    cancelled = models.BooleanField(default=False)


class Outage(models.Model):
    """A provider is down while it has one."""

    provider = models.TextField(primary_key=True)
