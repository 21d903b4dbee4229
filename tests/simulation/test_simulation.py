"""`SIMULATION_SEEDS=0-9999 pytest tests/simulation -k survive` runs more seeds than CI does."""

import logging
import os
from collections import Counter

import pytest

from tests.simulation.deploys import DeployingWorld
from tests.simulation.fleet import ODDS
from tests.simulation.world import Broken, simulate

FIRST, LAST = map(int, os.environ.get("SIMULATION_SEEDS", "0-11").split("-"))

BUGS = {
    "no fence": (
        "if not is_leased_to(task, token) then\n    if is_outcome",
        "if not task then\n    if is_outcome",
        "a replaced token was heard|a ticket was heard after",
    ),
    "no revision check": (
        "if current ~= read_revision or fault then",
        "if not current or fault then",
        "a stale commit|gap",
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
    "a restart with the old order": (
        "redis.call('HSET', keys.tasks(uid), restart.id, restart.payload)\n      sends",
        "sends",
        "a journalled step ran again",
    ),
    "lost messages that are never sent again": ("< lost_after then", "< math.huge then", "stuck"),
    "a value that is not stored": (
        "call_with('HSET', keys.private(uid), private)\nredis.call('HSET', keys.run(uid), 'requested'",
        "redis.call('HSET', keys.run(uid), 'requested'",
        "differs from its run in one process",
    ),
    "a place that is never freed": (
        "redis.call('SREM', keys.limit_acquired(",
        "redis.call('SISMEMBER', keys.limit_acquired(",
        "stuck|left",
    ),
    "one place too many": ("free = quota.concurrent -", "free = 1 + quota.concurrent -", "concurrency was exceeded"),
    "a window that closes early": (
        "now + quota.period, member",
        "now + quota.period / 2, member",
        "a rate was exceeded",
    ),
}


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.ERROR, "wavegraph")


@pytest.mark.timeout(60 + 10 * (LAST - FIRST))
def test_runs_survive_every_fault(redis_server, tmp_path):
    happened = sum(
        (simulate(redis_server.url, seed, tmp_path).fleet.happened for seed in range(FIRST, LAST + 1)), Counter()
    )

    print(dict(happened))
    if LAST - FIRST >= 11:
        assert set(happened) >= {*ODDS, "cancel a run"}
        assert happened["compare a result"] >= 0.75 * (LAST - FIRST)


@pytest.mark.timeout(60 + 10 * (LAST - FIRST))
def test_runs_survive_deploys_among_the_faults(redis_server, tmp_path):
    worlds = (simulate(redis_server.url, seed, tmp_path, kind=DeployingWorld) for seed in range(FIRST, LAST + 1, 2))
    happened = sum((world.fleet.happened for world in worlds), Counter())

    print(dict(happened))
    if LAST - FIRST >= 11:
        assert set(happened) >= {"move a run", "move a run on request", "compare a result"}


def test_it_finds_runs_that_a_deploy_left_behind(redis_server, tmp_path):
    never_judged = ("redis.call('SUNIONSTORE', keys.unchecked(version), keys.unfinished(version))", "")
    with pytest.raises(Broken, match="a run is stuck"):
        for seed in range(100):
            simulate(redis_server.url, seed, tmp_path, [never_judged], DeployingWorld)


def test_a_seed_always_plays_out_the_same(redis_server, tmp_path):
    first, second = (simulate(redis_server.url, 1, tmp_path).fleet.trace for _ in range(2))

    assert first == second


@pytest.mark.parametrize(("old", "new", "finding"), BUGS.values(), ids=BUGS)
def test_it_finds_a_planted_bug(redis_server, tmp_path, old, new, finding):
    with pytest.raises(Broken, match=rf"^seed \d+: .*({finding})") as found:
        for seed in range(100):
            assert old in simulate(redis_server.url, seed, tmp_path, [(old, new)]).database.edits_made

    print(str(found.value).splitlines()[0])
