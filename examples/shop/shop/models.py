"""A node's code may run twice, so each change that a node makes takes a key, and happens once for that key."""

from django.db import models, transaction
from django.db.models import F


class OutOfStock(Exception):
    pass


class Product(models.Model):
    name = models.SlugField(primary_key=True)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()


class Order(models.Model):
    class Status(models.TextChoices):
        OPEN = "open"
        SHIPPED = "shipped"
        FAILED = "failed"
        CANCELLED = "cancelled"

    customer = models.CharField(max_length=100)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    status = models.CharField(max_length=10, choices=Status, default=Status.OPEN)
    payment_id = models.CharField(max_length=40, blank=True)
    submitted = models.BooleanField(default=False, db_index=True)  # its run is known to have been stored

    @property
    def run_id(self):
        return f"order-{self.pk}"

    @property
    def run_input(self):
        return {"order_id": self.pk, "customer": self.customer}

    @property
    def cents(self):
        return self.quantity * self.product.cents

    def update(self, **fields):
        Order.objects.filter(pk=self.pk).update(**fields)

    @transaction.atomic
    def reserve(self, key):
        _, created = self.reservations.get_or_create(key=key)
        enough = Product.objects.filter(pk=self.product_id, stock__gte=self.quantity)
        if created and not enough.update(stock=F("stock") - self.quantity):
            raise OutOfStock(f"fewer than {self.quantity} of {self.product_id} are left")

    @transaction.atomic
    def release(self, key):
        """Put back what the key has reserved. If that is nothing yet, the row keeps it from reserving later."""
        self.reservations.get_or_create(key=key, defaults={"held": False})
        if self.reservations.filter(key=key, held=True).update(held=False):
            Product.objects.filter(pk=self.product_id).update(stock=F("stock") + self.quantity)

    def tell(self, text, key):
        self.messages.get_or_create(key=key, defaults={"text": text})


class Reservation(models.Model):
    key = models.TextField(unique=True)
    order = models.ForeignKey(Order, models.CASCADE, related_name="reservations")
    held = models.BooleanField(default=True)


class Invoice(models.Model):
    order = models.OneToOneField(Order, models.PROTECT)
    cents = models.PositiveIntegerField()
    issued = models.DateTimeField(auto_now_add=True)


class DailySales(models.Model):
    day = models.DateField(primary_key=True)
    invoices = models.PositiveIntegerField()
    cents = models.PositiveIntegerField()


class Message(models.Model):
    """What the customer has been told."""

    key = models.TextField(unique=True)
    order = models.ForeignKey(Order, models.CASCADE, related_name="messages")
    text = models.TextField()

    class Meta:
        ordering = ("pk",)
