"""A shop's own Celery app, which knows nothing of wavegraph. Its workers and ours both import it."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from celery import Celery, shared_task

app = Celery("shop", broker=os.environ["SHOP_BROKER"], backend=os.environ["SHOP_BACKEND"])
app.conf.task_routes = {"add_tax": {"queue": "taxes"}}


def note(path, line):
    """Returns how many lines the file has now."""
    with Path(path).open("a") as file:
        print(line, file=file)
    return len(Path(path).read_text().splitlines())


@shared_task(name="add_tax", bind=True)
def add_tax(self, amount):
    assert self.request.delivery_info["routing_key"] == "taxes"
    return amount * 1.25


@app.task(name="invoice")
def invoice():
    return {"total": Decimal("9.90"), "at": datetime(2030, 1, 2, tzinfo=UTC)}


@app.task(name="retrying", bind=True)
def retrying(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(name="replaced", bind=True)
def replaced(self, amount):
    return self.replace(add_tax.s(amount) | add_tax.s())


@app.task(name="charge", bind=True)
def charge(self, path, declines=0, card=""):
    if note(path, self.request.id) <= declines:
        raise ValueError(f"declined {card}".strip())
    return "paid"
