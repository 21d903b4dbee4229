"""A step that kills or hangs its process fails its own run. A coordinator that is killed fails none."""

import os
import re
import signal
import sys
from contextlib import closing, nullcontext

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.support.waiting import wait_for
from wavegraph import DamagedRecord, engine
from wavegraph.coordinator import supervisor
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.service import Coordinator
from wavegraph.coordinator.supervisor import Supervisor
from wavegraph.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Lenient(Supervisor):
    """Its time limit holds only in a child, since it would end the tests' own process."""

    pid = os.getpid()

    def time_limit(self):
        return nullcontext() if os.getpid() == self.pid else super().time_limit()


def supervised(rig, in_child, max_seconds=60):
    own = Lenient(max_seconds, in_child)
    return closing(own), Advancer(rig.database, rig.sends.extend, own)


def abandon_step(rig, run, seconds_ago=1):
    """As a coordinator does that dies between its read and its commit."""
    assert rig.read(run)
    rig.database.time += seconds_ago


def sweep_until(rig, coordinator, condition):
    def swept():
        rig.database.time += 1
        coordinator.sweep(LEASE)
        return condition()

    wait_for(swept, "the sweeps to settle it")


@pytest.mark.parametrize(
    ("step", "max_seconds", "cause"),
    [
        (lambda uid: os.kill(os.getpid(), signal.SIGKILL), 60, "signal 9, as when memory runs out"),
        (lambda uid: re.match("(a|a)*b", "a" * 99), 0.05, "over 0.05 s .WAVEGRAPH_MAX_STEP_SECONDS"),
        (lambda uid: signal.pause(), 0.05, "over 0.05 s .WAVEGRAPH_MAX_STEP_SECONDS"),
    ],
    ids=["killed", "spinning", "blocked"],
)
def test_a_step_that_ends_its_child_fails_its_run_with_the_cause(rig, step, max_seconds, cause):
    bad = rig.submit(parallel("a"))
    abandon_step(rig, bad)
    own, coordinator = supervised(rig, step, max_seconds)

    with own:
        sweep_until(rig, coordinator, lambda: bad.status() == "failed")

    with pytest.raises(DamagedRecord, match=cause):
        bad.result(0)


def test_any_number_of_killed_coordinators_fail_no_run(rig):
    run = rig.submit(parallel("a"))
    for _ in range(10):
        abandon_step(rig, run)
        own, coordinator = supervised(rig, lambda uid: signal.pause())
        with own:  # Its child goes with it.
            coordinator.sweep(LEASE)

    assert rig.redis.hget(rig.key("run", run._uid), "errors") is None
    assert rig.finish(run)["_status"] == "done"


def test_other_runs_go_on_while_a_child_hangs(rig):
    abandon_step(rig, rig.submit(parallel("a")))
    good = rig.submit(parallel("a"))
    own, coordinator = supervised(rig, lambda uid: signal.pause())

    with own:
        sweep_until(rig, coordinator, lambda: rig.sends)

    assert [send.uid for send in rig.sends] == [good._uid]


def test_a_step_that_another_coordinator_is_taking_is_left_to_it(rig):
    run = rig.submit(parallel("a"))
    abandon_step(rig, run, seconds_ago=0.5)
    _, coordinator = supervised(rig, lambda uid: None)

    coordinator.advance(run._uid)
    assert not rig.sends
    [send] = rig.advance(run)
    rig.database.time += 5
    rig.perform(send)
    scripts = []
    rig.database.around = lambda name, arguments, call: (scripts.append(name), call())[1]
    coordinator.advance(run._uid)

    assert scripts == ["read", "commit"]
    assert run.status() == "done"


def test_a_child_steps_with_its_coordinators_settings(rig, redis_server, monkeypatch):
    run, leases, step = rig.submit(parallel("a")), [], engine.step
    monkeypatch.setattr(engine, "step", lambda *given: leases.append(given[-1].lease_seconds) or step(*given))

    settings = Settings.read(url=redis_server.url, prefix=rig.database.keys.prefix, lease_seconds=77)
    Coordinator(settings)._advance_in_child(run._uid)

    assert leases == [77]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_a_child_runs_out_of_memory_before_its_container_does(rig, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{300 * 2**20}\n")
    (tmp_path / "memory.stat").write_text(f"anon {200 * 2**20}\nfile 0\n")
    monkeypatch.setattr(supervisor, "_CGROUP", tmp_path)
    run = rig.submit(parallel("a"))
    abandon_step(rig, run)

    def step(uid):
        monkeypatch.setattr("wavegraph.engine.step", lambda *_: bytes(2**31))  # more than the heap has free
        rig.advance(run)

    own, coordinator = supervised(rig, step)
    with own:
        sweep_until(rig, coordinator, lambda: run.status() == "failed")

    with pytest.raises(DamagedRecord, match="MemoryError"):
        run.result(0)
