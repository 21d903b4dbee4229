"""Contexts, exceptions and the reporting of failures: alike in one process and on both pools."""

import json
from uuid import uuid4

import pytest

from tests.host.hosts import KINDS, hosting

TOKEN = uuid4().hex
both = pytest.mark.parametrize("prefix", ["", "async_"], ids=["plain", "async"])


@pytest.fixture(scope="module", params=KINDS)
def host(request, redis_server, tmp_path_factory):
    """On threads Sentry reads the log too, as its version 2 does by default."""
    folder = tmp_path_factory.mktemp("host")
    (folder / "sentry").touch()
    env = {"SENTRY_FILE": folder / "sentry", "SENTRY_READS_LOG": "1" * (request.param == "threads"), "TOKEN": TOKEN}
    with hosting(request.param, "tests.host.graphs", redis_server, folder, WAVEGRAPH_LOG_FORMAT="json", **env) as host:
        yield host


def reported(host, graph, **state):
    """What the run adds to the log about failures, and to Sentry."""
    files = [host.log, host.log.with_name("sentry")]
    before = [len(file.read_text()) for file in files]
    host.run(graph, **state)
    lines, events = (file.read_text()[start:].splitlines() for file, start in zip(files, before, strict=True))
    return [json.loads(line) for line in lines if "wavegraph.nodes" in line], [json.loads(event) for event in events]


@both
def test_a_node_starts_from_the_same_context_whatever_ran_before(host, prefix):
    hooked = [None, None] if host.kind == "local" else ["hook", "async hook"]
    for _ in range(2):
        result = host.run(f"{prefix}tenant")

        assert result["errors"] == {}  # its router saw what it set
        assert (result["found"], result["after"]) == ([None, "0.333333", None], None)
        assert result["given"] == ["import", *hooked]


@pytest.mark.parametrize(
    ("graph", "raised", "error"),
    [
        ("grouped", ["OSError"], "OSError: attempt 3"),
        ("grouped", ["OSError", "DoNotRetry"], "OSError: attempt 1; DoNotRetry: attempt 1"),
        ("grouped_by_class", ["OSError"], "OSError: attempt 3"),
        ("grouped_by_class", ["OSError", "ValueError"], "OSError: attempt 1; ValueError: attempt 1"),
        ("grouped_by_function", ["OSError"], "OSError: attempt 3"),
        ("grouped_by_function", ["ValueError"], "ValueError: attempt 1"),
        ("grouped_by_group_function", ["OSError"], "OSError: attempt 3"),
        ("grouped_by_group_function", ["ValueError"], "ValueError: attempt 1"),
    ],
)
def test_a_group_is_judged_by_the_exceptions_in_it(host, graph, raised, error):
    assert host.run(graph, **{"raise": raised})["errors"] == {"n": error}


@both
@pytest.mark.parametrize(
    "error", ["Unreadable: no", "Unprintable: <exception str() failed>", "Empty: no", "Frozen: no"]
)
def test_an_odd_exception_is_recorded_and_reported(host, prefix, error):
    name = error.partition(":")[0]

    assert host.run(f"{prefix}raises", error=name)["errors"] == {"n": error}
    [line], events = reported(host, f"{prefix}raises", error=name)
    assert error in line["traceback"]
    assert [event["exception"]["values"][-1]["type"] for event in events] == [name]


def test_an_exit_in_a_spawned_task_fails_only_its_node(host):
    assert host.run("exits")["errors"] == {"n": "SystemExit: 2"}
    assert host.run("async_tenant")["errors"] == {}


@pytest.mark.parametrize("graph", ["heavy", "async_heavy", "heavy_task"])
def test_a_failed_node_leaves_no_variable_in_memory(host, graph):
    assert host.run(graph)["errors"] == {"n": "ValueError: no"}
    assert host.run("alive")["alive"] == 0


@both
def test_each_failed_attempt_is_logged_and_the_last_reaches_sentry(host, prefix):
    lines, [event] = reported(host, f"{prefix}charge")

    assert [(line["level"], line["attempt"]) for line in lines] == [("WARNING", 1), ("ERROR", 2)]
    run_id = lines[1]["run_id"]
    assert lines[1]["message"] == f"'n' of run {run_id!r} failed in attempt 2: ConnectionError: refused none"
    assert "raise error from group" in lines[1]["traceback"]
    assert (event["extra"]["run_id"], event["extra"]["node"], event["extra"]["attempt"]) == (run_id, "n", 2)
    assert event["exception"]["values"][-1]["stacktrace"]["frames"][-1]["vars"]["backwards"] == "'enon'"


@pytest.mark.parametrize("graph", ["charge", "async_charge", "routed", "misfit"])
def test_no_private_value_is_logged_or_sent_to_sentry(host, graph):
    lines, [event] = reported(host, graph, **({"_token": TOKEN} if "charge" in graph else {}))

    everything = host.log.read_text() + json.dumps(event)
    assert TOKEN[:12] not in everything and TOKEN[::-1][:12] not in everything
    assert lines[-1]["level"] == "ERROR"
    if graph != "misfit":
        raised = event["exception"]["values"][-1]
        assert (raised["type"], raised["value"]) == ("ConnectionError", "refused [private]\nsent [private]")
        frame = raised["stacktrace"]["frames"][-1]
        assert (frame["function"], frame["context_line"].strip()) == ("charge", "raise error from group")
        assert "KeyError: '[private]'" in lines[-1]["traceback"]


@both
def test_an_event_has_only_the_breadcrumbs_of_its_attempt_and_no_private_value(host, prefix):
    _, [caught, raised] = reported(host, f"{prefix}crumbs", _token=TOKEN)

    for event in caught, raised:
        assert TOKEN[:12] not in json.dumps(event) and TOKEN[::-1][:12] not in json.dumps(event)
    [crumb] = caught["breadcrumbs"]["values"]
    assert crumb["data"] == {"db.params": ["[private]", "b'[private]'"]}
