"""The messages in our queues, as kombu's Redis transport stores them, and Celery's keys. It imports neither library."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Mapping

from wavegraph.model.formats import BASE_FORMAT, check_format
from wavegraph.model.routing import Send

NODE_TASK = "wavegraph.node"

STAMP_PATH = ("headers", "stamp")
"""Where a task's message, as JSON in its queue, says when it was sent."""

CHORD_SIZE_KEY = "celery-taskset-meta-%s.s"
"""Where Celery's Redis backend reads how many members a chord has."""

CHORD_RESULTS_KEY, CHORD_MEMBERS_KEY = "celery-taskset-meta-%s.j", "celery-taskset-meta-%s.d"
"""Where it keeps the results of the members that it has counted, by their index, and those members' ids."""

CHORD_RESULT = '[1, "%s-%s", "SUCCESS", null]'
"""How it stores the result of the task with that uid and number."""

CHORD_SECONDS = 24 * 3600
"""For how long it keeps these keys."""

CALLBACK = "wavegraph.advance"
"""The task that a chord's last member sends. Coordinators consume it, so it needs no free slot on a worker."""


_to_json = json.JSONEncoder(separators=(",", ":")).encode


def task_message(send: Send) -> str:
    """A task in version 2 of Celery's message protocol, less the fields that are at their defaults.

    Celery's `chord()` cannot send one member again under the same ids, and it leaks a subscription for each.
    The script that asked for the message has stored its chord's size.
    Test: test_a_task_means_to_celery_what_its_own_message_would.
    """
    task_id = f"{send.uid}-{send.task_id}"
    headers: dict[str, object] = {"task": NODE_TASK, "id": task_id, "ignore_result": True, "stamp": send.stamp}
    embedded = {}
    if send.chord:
        headers |= {"group": send.chord, "group_index": send.position}
        callback = {"task": CALLBACK, "args": [BASE_FORMAT, send.uid], "kwargs": {}, "options": {}, "immutable": True}
        embedded = {"chord": callback}
    if send.traceparent:
        headers["traceparent"] = send.traceparent
    properties = {
        "delivery_tag": f"{send.task_id}@{send.stamp}-{send.uid}",
        "delivery_info": {"exchange": "", "routing_key": send.queue},
        "priority": send.priority,
    }
    return _envelope([[BASE_FORMAT, send.uid, send.task_id], {}, embedded], headers, properties)


def wake_message(uid: str, **headers: str) -> str:
    """A message that asks a coordinator to advance the run. With the header `task`, it is a chord's callback."""
    return _envelope([[BASE_FORMAT, uid], {}, {}], headers, {"delivery_tag": uid, "delivery_info": {}})


def uid_to_wake(text: str) -> str:
    """The run that a wake message names. Anything may be raised if it is damaged."""
    message = json.loads(text)
    is_encoded = message["properties"].get("body_encoding") == "base64"  # as it is if Celery itself has sent it
    (found, *arguments), *_ = json.loads(b64decode(message["body"]) if is_encoded else message["body"])
    check_format(found, "it")
    [uid] = arguments
    return str(uid)


def chord_keys(chord: str) -> list[str]:
    """The keys in which Celery's Redis backend counts a chord."""
    return [f"celery-taskset-meta-{chord}.{suffix}" for suffix in "jtsdc"]


def _envelope(body: object, headers: Mapping[str, object], properties: Mapping[str, object]) -> str:
    content = {"body": _to_json(body), "content-type": "application/json", "content-encoding": "utf-8"}
    return _to_json({**content, "headers": headers, "properties": properties})
