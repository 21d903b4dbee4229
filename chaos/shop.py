"""The shop's own Celery app, with Celery's defaults. So a task that its worker holds when it is killed is lost."""

import os
import random
import time

from celery import Celery

from chaos.witness import MEAN_SECONDS

VARIABLE = "CHAOS_SHOP_URL"

app = Celery("chaos-shop", broker=os.environ.get(VARIABLE), backend=os.environ.get(VARIABLE), set_as_current=False)


@app.task(name="add_tax", shared=False)
def add_tax(amount):
    time.sleep(random.uniform(0, 4 * MEAN_SECONDS))
    return amount + 7
