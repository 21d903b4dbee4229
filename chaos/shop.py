"""The shop's own Celery app, with Celery's defaults. So a task that its worker holds when it is killed is lost."""

import os
import random
import time

from celery import Celery

from chaos.witness import MEAN_SECONDS

VARIABLE = "CHAOS_SHOP_URL"

app = Celery("shop", broker=os.environ.get(VARIABLE), backend=os.environ.get(VARIABLE))


@app.task(name="add_tax")
def add_tax(amount):
    time.sleep(random.uniform(0, 4 * MEAN_SECONDS))
    return amount + 7
