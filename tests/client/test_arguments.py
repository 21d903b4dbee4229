"""Every parameter of every public method refuses a value of the wrong kind, with an error of ours."""

import inspect
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.support.waiting import PATIENCE
from wavegraph import Client, ConfigurationError, InvalidInput, Run

JUNK = [object(), b"bytes", [[]], {1: 2}, float("nan")]
NO_TEXT = [*JUNK, 3, 0, True, False, ["text"], "", "\ud800"]
NO_COUNT = [*JUNK, "1", "", 1.0, True, False, -1, 10**400]
NO_STATE = [*JUNK, 3, 0, "", "{}", [], False]
NO_FLAG = [*JUNK, "no", 0, 1, None]
NO_NAMES = [*JUNK, 3, None, True, [3], [None], ""]
WRONG = {
    "action": NO_TEXT,
    "after": [*NO_COUNT, None],
    "answer": NO_NAMES,
    "approve": NO_NAMES,
    "blob": [*NO_TEXT, None, "../blob"],
    "by": NO_TEXT,
    "cancel": NO_FLAG,
    "catch_up": [*JUNK, "30", True, None, -1, 10**400],
    "content": [object(), [[]], {1: 2}, float("nan"), 3, None, True, ["text"], "", "\ud800", "no such file"],
    "content_type": [*NO_TEXT, "pdf", "a/b\r\nc: d"],
    "cron": NO_TEXT,
    "cursor": NO_TEXT,
    "data": NO_NAMES,
    "deadline": [*JUNK, "30", True, 0],
    "dry_run": NO_FLAG,
    "everything": NO_FLAG,
    "expires_in": [*JUNK, "30", True, None, 0, 10**400],
    "filters": JUNK,  # No filter has this name. tests/protocol/test_finding.py has the others.
    "every": [*JUNK, "30", True, 0, 10**400],
    "force": NO_FLAG,
    "fresh": NO_FLAG,
    "graph": NO_TEXT,
    "id": NO_TEXT,
    "if_busy": [*NO_TEXT, None, "reject"],
    "input": NO_STATE,
    "interrupt_id": [*NO_TEXT, None],
    "keep": [*JUNK, "30", True, None, -1, 10**400],
    "labels": NO_STATE,
    "limit": NO_COUNT,
    "match": [*JUNK, True, None, ["text"], "", "\ud800"],
    "name": [*NO_TEXT, None],
    "node": [*NO_TEXT, "no_such_node"],
    "nodes": NO_NAMES,
    "patch": NO_STATE,
    "priority": [*NO_TEXT, None],
    "private": NO_STATE,
    "reason": [*NO_TEXT, "x" * 1_001],
    "refresh": [*NO_NAMES, ["no_such_node"]],
    "rate": [*JUNK, "", "5", "fast", True, 0, -1, 10**400],
    "run_id": NO_TEXT,
    "series": NO_TEXT,
    "start_at": [*JUNK, "2030-01-01T00:00Z", 3, datetime.min, datetime.max.replace(tzinfo=UTC)],
    "status": NO_TEXT,
    "timeout": [*JUNK, "30", True, 10**400],
    "types": [*NO_NAMES, "no_such_type"],
    "tz": [*NO_TEXT, None],
    "undo": NO_FLAG,
    "user": NO_TEXT,
    "value": [object(), b"bytes", {1: 2}, float("nan")],
    "version": NO_TEXT,
    "wait": [*JUNK, "30", True, None, -1, 10**400],
    "wave": NO_COUNT,
}
PARAMETERS = [
    pytest.param(method, name, id=f"{method.__qualname__}-{name}")
    for kind in (Client, Run)
    for method in vars(kind).values()
    if inspect.isfunction(method) and not method.__name__.startswith("_")
    for name in list(inspect.signature(method).parameters)[1:]
]


@pytest.fixture(scope="module")
def paused(live):
    run = live.client.submit("approval", {"title": "it"})
    run.result(PATIENCE)
    yield run
    run.delete(force=True)


@pytest.mark.parametrize(("method", "name"), PARAMETERS)
def test_a_wrong_argument_is_refused_and_changes_nothing(client, paused, method, name, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path))
    [question] = paused.interrupts()
    fitting = {
        "content": b"bytes",
        "id": "id",
        "graph": "double",
        "interrupt_id": question.id,
        "name": "paid",
        "match": "key",
        "value": True,
        "wave": 0,
    }
    fitting |= {"every": 60} if name != "cron" else {}
    others = {each: fitting[each] for each in inspect.signature(method).parameters if each in fitting}
    subject, before = client if method in vars(Client).values() else paused, client.runs(limit=1)

    for value in WRONG[name]:
        if value is None and inspect.signature(method).parameters[name].default is None:
            continue
        with pytest.raises(InvalidInput):
            method(subject, **others | {name: value})
            pytest.fail(f"it took {value!r}")

    assert (paused.status(), client.runs(limit=1)[0].id) == ("paused", before[0].id)


def test_a_schedule_refuses_a_wrong_argument(client):
    schedule, now = client.schedule("leap", "double", cron="0 0 29 2 *"), datetime.now(UTC)
    no_moment = [*NO_TEXT, None, now.date(), now.replace(tzinfo=None), now.replace(year=1)]
    requests = [schedule.pause, schedule.resume, schedule.trigger, schedule.delete]
    requests += [partial(schedule.backfill, now, now), partial(client.schedule, "leap", "double", every=60)]
    calls = [
        *(partial(schedule.next_times, value) for value in [*NO_COUNT, None]),
        *(partial(schedule.trigger, run_id=value) for value in NO_TEXT),
        *(partial(request, **{name: value}) for request in requests for name in ("by", "reason") for value in NO_TEXT),
        *(partial(schedule.backfill, *pair) for value in no_moment for pair in [(value, now), (now, value)]),
    ]

    for call in calls:
        with pytest.raises(InvalidInput):
            call()
    schedule.delete()


@pytest.mark.parametrize("name", ["url", "prefix", "blobs", "archive"])
def test_a_client_refuses_a_setting_that_is_no_text(live, name):
    for value in (object(), 3, ["text"], True):
        with pytest.raises(ConfigurationError):
            Client(**{"url": live.url, name: value})
