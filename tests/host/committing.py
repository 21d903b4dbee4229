"""Uses `submit_on_commit` on the manual's project, prints what it saw, and dies just after its last commit."""

import json
import os
import signal
import sys
from contextlib import suppress

sys.path.insert(0, sys.argv[1])

from django.db import connection, transaction
from store import Order, client

from wavegraph import START, Cache, Graph, UnknownRun, WavegraphError
from wavegraph.django import submit_on_commit


def exists(run_id):
    try:
        return bool(client().get(run_id))
    except UnknownRun:
        return False


def place(**options):
    order = Order.objects.create(copies=3)
    return submit_on_commit("order", {"order_id": order.pk}, run_id=f"order-{order.pk}", **options)


def refusal(*arguments, **options):
    """The error, and whether the call itself raised it."""
    at_the_call = True
    try:
        with transaction.atomic():
            submit_on_commit(*arguments, **options)
            at_the_call = False
    except WavegraphError as error:
        return type(error).__name__, at_the_call


with connection.schema_editor() as editor:
    editor.create_model(Order)
seen = {}

with transaction.atomic():
    kept = place()
    with suppress(KeyError), transaction.atomic():
        dropped = place()
        raise KeyError
    seen["before the commit"] = exists(kept)
seen["after the commit"] = exists(kept)
seen["after a savepoint's rollback"] = exists(dropped)

with suppress(KeyError), transaction.atomic():
    dropped = place()
    raise KeyError
seen["after a rollback"] = exists(dropped)
seen["outside a transaction"] = exists(submit_on_commit("order", {"order_id": 1}, client=client()))

with transaction.atomic():
    given = {"order_id": 1, "notes": ["first"], "_secret": ["first"]}
    copied = submit_on_commit("order", given)
    given["notes"].append("later")
    given["_secret"].append(object())
seen["the input"] = client().get(copied).result(60)["notes"]

with transaction.atomic():
    cached = Graph("cached").node("look", lambda state: None, cache=Cache([])).edge(START, "look")
    refreshing = submit_on_commit(cached, refresh=["look"])
seen["refresh"] = client()._cluster.runs.read(client().get(refreshing)._uid, lambda run: run.record.run.refresh)

seen["refusals"] = [
    refusal("order", refresh=["price"]),
    refusal("order", {"order_id": object()}),
    refusal("order", {"_secret": object()}),
    refusal("order", priority="urgent"),
    refusal("order", robust="no"),
    refusal("order", client="redis://"),
    refusal("ordre"),
    refusal("order", {"order_id": 7}, run_id=kept),
    refusal("order", {"order_id": 7}, run_id=kept, robust=True),
]
print(json.dumps(seen), flush=True)

with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    place()
