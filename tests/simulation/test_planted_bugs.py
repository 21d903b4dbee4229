"""Each bug is planted in the product, and the simulation must find it. So each of its checks can fail."""

from pathlib import Path

import pytest

from tests.simulation.deploys import DeployingWorld
from tests.simulation.fleet import ODDS
from tests.simulation.world import Broken, simulate
from wavegraph import store
from wavegraph.engine.core import lifecycle
from wavegraph.engine.core.step import Step
from wavegraph.store.replicas import REPLICATED_SCRIPTS

SCRIPT_BUGS = {
    "no fence": (
        "if not is_leased_to(task, token) then\n    if is_outcome",
        "if not task or task.state == STOPPING then\n    if is_outcome",
        "under a replaced token|a task reported after",
    ),
    "a claim that ignores the lease": (
        "if not task or task.state ~= SENT then return false end",
        "if not task then return false end",
        "claimed under a live lease",
    ),
    "a lost wake-up": (
        "if has_more then",
        "if false then",
        "unread facts is not due",
    ),
    "a report without a number": ("if number <= task.reports then return 1 end", "", "stored twice"),
    "a request without an id": (
        "redis.call('SADD', keys.requests(uid), operation)",
        "",
        "the only (answer|retry) was refused",
    ),
    "a restart with the old task": (
        "redis.call('HSET', keys.tasks(uid), restart.id, restart.payload)\n      sends",
        "sends",
        "a journalled step ran again",
    ),
    "lost messages that are never sent again": ("< lost_after then", "< math.huge then", "stuck"),
    "a value that is not stored": (
        "call_with('HSET', keys.private(uid), private)\nhold_blobs_for_run(uid, blobs)\nredis.call('HSET'",
        "hold_blobs_for_run(uid, blobs)\nredis.call('HSET'",
        "differs from its run in one process",
    ),
    "a permit that is never freed": (
        "redis.call('SREM', keys.limit_acquired(",
        "redis.call('SISMEMBER', keys.limit_acquired(",
        "stuck|left",
    ),
    "one permit too many": ("free = quota.concurrent -", "free = 1 + quota.concurrent -", "concurrency was exceeded"),
    "a window that closes early": (
        "now + quota.period, member",
        "now + quota.period / 2, member",
        "a rate was exceeded",
    ),
    "a claim that ignores features": (
        "if is_newer(format, features) then return {format, features} end",
        "",
        "claimed a run without its feature",
    ),
}


def node_timeouts(factor, move=Step.move):
    def planted(step, work, phase, *, wake_in=None):
        move(step, work, phase, wake_in=wake_in and wake_in * (factor if phase == "running" else 1))

    return planted


def deadlines(factor, set_deadline=lifecycle.set_deadline):
    return lambda step, seconds: set_deadline(step, seconds and seconds * factor)


PYTHON_BUGS = {
    "a timeout that comes early": ("engine.core.step.Step.move", node_timeouts(0.9), "timed out early"),
    "a timeout that never comes": ("engine.core.step.Step.move", node_timeouts(1000), "stuck"),
    "a deadline that comes early": ("engine.core.lifecycle.set_deadline", deadlines(0.9), "before its deadline"),
    "a deadline that comes late": ("engine.core.lifecycle.set_deadline", deadlines(1.5), "after its deadline"),
    "a newer format taken for damage": ("coordinator.advance.NewerFormat", ZeroDivisionError, "needs the feature"),
    "a miscount of busy work": ("engine.core.step.BUSY", {"queued", "running", "backoff", "asking"}, "invariant"),
    "a feature written as format 1": ("store.records.format_for", lambda features: 1, "the wrong format"),
    "unknown fields that are dropped": (
        "model.codec.Codec.load_keeping",
        lambda codec, text: (codec.load(text), []),
        "lost an unknown field",
    ),
    **{
        f"a {write} that does not wait for the replica": (
            "store.database.REPLICATED_SCRIPTS",
            REPLICATED_SCRIPTS - {write},
            f"lost an acknowledged {write}",
        )
        for write in ("report", "commit")
    },
    "rows of format 1 that are not upgraded": ("values.record.upgrade", lambda row: row, "without its type|stalled"),
}


FIRST_SEEDS = {SCRIPT_BUGS["a value that is not stored"][2]: 25, SCRIPT_BUGS["no fence"][2]: 57}
"""By finding, where to start looking for a bug that few seeds show. This only saves time."""


def assert_found(finding, play):
    with pytest.raises(Broken, match=rf"^seed \d+: .*({finding})") as found:
        for seed in range(FIRST_SEEDS.get(finding, 0), 150):
            play(seed)

    print(str(found.value).splitlines()[0])


@pytest.mark.parametrize(("old", "new", "finding"), SCRIPT_BUGS.values(), ids=SCRIPT_BUGS)
def test_it_finds_a_bug_in_a_script(redis_server, tmp_path, old, new, finding):
    assert any(old in script.read_text() for script in Path(store.__file__).parent.rglob("*.lua"))

    assert_found(finding, lambda seed: simulate(redis_server.url, seed, tmp_path, [(old, new)]))


@pytest.mark.parametrize(("target", "planted", "finding"), PYTHON_BUGS.values(), ids=PYTHON_BUGS)
def test_it_finds_a_bug_in_python(redis_server, tmp_path, monkeypatch, target, planted, finding):
    monkeypatch.setattr(f"wavegraph.{target}", planted)

    assert_found(finding, lambda seed: simulate(redis_server.url, seed, tmp_path))


def test_it_finds_a_commit_that_does_not_check_the_revision(redis_server, tmp_path, monkeypatch):
    """Coordinators must race for one run, so there are more of them, and their calls stall more often."""
    unchecked = ("if current ~= read_revision or fault then", "if not current or fault then")
    monkeypatch.setattr("tests.simulation.fleet._COORDINATORS", 5)
    monkeypatch.setitem(ODDS, "stall a call", 0.2)

    assert_found("a stale commit|gap", lambda seed: simulate(redis_server.url, seed, tmp_path, [unchecked]))


def test_it_finds_runs_that_a_deploy_left_behind(redis_server, tmp_path):
    never_checked = ("call_with('SADD', keys.unchecked(version), uids)", "")

    assert_found("stuck", lambda seed: simulate(redis_server.url, seed, tmp_path, [never_checked], DeployingWorld))


def test_a_seed_always_plays_out_the_same(redis_server, tmp_path):
    first, second = (simulate(redis_server.url, 1, tmp_path).fleet.trace for _ in range(2))

    assert first == second
