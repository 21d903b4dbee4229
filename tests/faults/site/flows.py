import os
import threading

import django
from celery import Celery, current_app, shared_task
from django.db import connection

from wavegraph import START, Graph, on_worker_start

django.setup()
app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")
hooks = []


@app.task(name="bound")
def bound(origin):
    pass


@shared_task(name="shared")
def shared(origin):
    pass


@on_worker_start
def plain_hook():
    hooks.append(["plain", os.getpid()])


@on_worker_start
async def async_hook():
    hooks.append(["async", os.getpid()])


def send(origin):
    bound.delay(origin)
    shared.delay(origin)


def plain(state):
    send("plain")
    thread = threading.Thread(target=send, args=["thread"])
    thread.start()
    thread.join()
    with connection.cursor() as cursor:
        [answer] = cursor.execute("select 42").fetchone()
    return {
        "answer": answer,
        "app": current_app.main,
        "tasks": sorted(name for name in app.tasks if not name.startswith("celery.")),
        "acks_late": app.conf.task_acks_late,
        "environment": {name: value for name, value in os.environ.items() if name.startswith("CELERY_")},
        "hooks": [[kind, pid == os.getpid()] for kind, pid in hooks],
    }


async def awaited(state):
    send("async")


graph = Graph("site").node("awaited", awaited).node("plain", plain).edge(START, "awaited").edge("awaited", "plain")
