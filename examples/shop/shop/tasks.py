"""A task that the shop had before it had flows. The shop's own Celery worker runs it."""

from celery import shared_task

from shop.models import Order


@shared_task
def print_label(order_id):
    order = Order.objects.get(pk=order_id)
    return f"{order.quantity} x {order.product.name} for {order.customer}"
