"""The chaos harness works, and its audit can fail."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from chaos import audit, schedules, series
from chaos.cases import Case
from chaos.fleet import Blow
from tests.support.processes import ROOT, clean_environment

RIGHT = {"out": 4, "_status": "done", "errors": {}, "by_pay": {"work": "pay/1/None", "stamp": "one"}}


def ended(seq, node="pay"):
    return SimpleNamespace(type="node_end", seq=seq, scope=[], node=node, visit=1, item=None)


def line(kind="start", pid=1, at=0, saw=()):
    return {"kind": kind, "run": "r", "work": "pay/1/None", "pid": pid, "at": at, "saw": saw}


@pytest.mark.timeout(300)
def test_a_small_storm_breaks_no_promise():
    command = [sys.executable, "-m", "chaos", "--runs", "30", "--faults", "8", "--deploys", "1", "--redis-only"]

    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    report = {text[:32].strip(): text[32:] for text in done.stdout.splitlines()}
    assert report["runs"].startswith("30,") and report["faults"].startswith("8:")
    assert report["deploys"].startswith("1:") and report["orders"].startswith("3:")
    assert report["turns of series"].startswith("3:")
    assert int(report["scheduled times"].split()[0]) > 0


@pytest.mark.parametrize(
    ("changes", "saw", "found"),
    [
        ({}, [RIGHT["by_pay"]], []),
        ({"status": "lost"}, [], ["runs lost"]),
        ({"has_lost_answer": True}, [], ["answers lost"]),
        ({"status": "running"}, [], ["runs stuck"]),
        ({"result": RIGHT | {"out": 5}}, [], ["wrong results"]),
        ({"result": RIGHT | {"calls": [{"during": [n, n + 3]} for n in range(5)]}}, [], []),
        ({"result": RIGHT | {"calls": [{"during": [n, n + 3.5]} for n in range(5)]}}, [], ["limits exceeded"]),
        ({"events": [ended(2)]}, [], ["wrong results"]),
        ({"events": [ended(1), ended(2)]}, [], ["double commits"]),
        ({}, [{"work": "pay/1/None", "stamp": "another"}], ["double commits"]),
    ],
)
def test_the_audit_finds_each_kind_of_violation(changes, saw, found):
    case = Case("r", "journal", 1, **{"status": "done", "result": RIGHT, "events": [ended(1)]} | changes)

    assert [name for name, runs in audit.violations([case], [line(saw=saw)]).items() if runs] == found


def turn(run_id, began, earlier=(), status="done"):
    case = series.Turn(run_id, "chat", 0, status, series="s")
    case.events = [SimpleNamespace(type="superstep_start", time=began), SimpleNamespace(type="end", time=began + 1)]
    case.result = {"log": [*earlier, case.message, f"answer to {run_id}"]}
    return case


FIRST = turn("a", 1)
SECOND = turn("b", 2, FIRST.result["log"])


@pytest.mark.parametrize(
    ("second", "carried", "found"),
    [
        (SECOND, SECOND, []),
        (turn("b", 1.5, FIRST.result["log"]), SECOND, ["turns out of order"]),
        (turn("b", 2), SECOND, ["wrong carried state"]),
        (SECOND, FIRST, ["wrong carried state"]),
        (turn("b", 2, status="cancelled"), FIRST, ["turns cancelled unasked"]),
    ],
)
def test_the_audit_of_series_finds_each_kind_of_violation(second, carried, found):
    assert [name for name, runs in series.violations([FIRST, second], {"s": carried.result}).items() if runs] == found


def test_the_audit_finds_a_scheduled_time_that_was_lost_or_fired_twice():
    runs = [("declared", 5, "a"), ("declared", 5, "a"), ("made", 5, "b"), ("made", 5, "c"), ("made", 10, "d")]
    testimony = [{"kind": "fired", "schedule": name, "time": time, "key": key} for name, time, key in runs]

    assert [*schedules.violations(schedules.times_between(0.5, 10.5), testimony).values()] == [
        ["declared@10"],
        ["made@5"],
    ]


def test_recovery_runs_from_the_blow_to_the_next_start():
    testimony = [line(pid=1, at=10), line(pid=2, at=14), line("stopped", pid=2, at=15), line(pid=3, at=30)]
    kill, outage = Blow("worker killed", [1], 11, 12), Blow("Redis restarted", [], 12, 13, stops_all=True)

    assert len(audit.repeats(testimony)) == 1
    assert audit.recoveries(testimony, [kill], lease=2) == ([3], [3])
    assert audit.recoveries(testimony, [kill, outage], lease=2) == ([3], [])
