"""What the store's scripts have to know of kombu's messages and Celery's keys. This module imports neither library."""

from __future__ import annotations

import json

from wavegraph.model.formats import BASE_FORMAT

STAMP_PATH = ("headers", "stamp")
"""Where a task's message, as JSON in its queue, says when it was sent."""

CHORD_SIZE_KEY = "celery-taskset-meta-%s.s"
"""Where Celery's Redis backend reads how many members a chord has."""


def wake_message(uid: str, **headers: str) -> str:
    """A message that asks a coordinator to advance the run. Scripts send it, and so does a chord's callback."""
    message = {
        "body": json.dumps([[BASE_FORMAT, uid], {}, {}]),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": headers,
        "properties": {"delivery_tag": uid, "delivery_info": {}},
    }
    return json.dumps(message, separators=(",", ":"))


def chord_keys(chord: str) -> list[str]:
    """The keys in which Celery's Redis backend counts a chord."""
    return [f"celery-taskset-meta-{chord}.{suffix}" for suffix in "jtsdc"]
