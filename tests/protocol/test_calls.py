"""Many scripts and commands in one round trip."""

import re
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.protocol.rig import parallel
from wavegraph import store
from wavegraph.exceptions import DamagedRecord, RedisUnavailable
from wavegraph.settings import Settings
from wavegraph.store.calls import Call
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint
from wavegraph.store.parts import BUDGET
from wavegraph.store.scripts import load_script

DEFINITION = r"^local function (\w+)"


@pytest.fixture
def rig(own_rig):
    return own_rig


@pytest.fixture
def database(rig):
    """Not steered, so it loads the scripts itself."""
    with closing(Database(Endpoint.of(Settings(url=rig.database.url, prefix=rig.database.endpoint.prefix)))) as plain:
        yield plain


def first_commits(rig, count):
    """The parameters of the first commits of some runs, none of which has been made."""
    runs, found = [rig.submit(parallel("a")) for _ in range(count)], {}

    def around(name, arguments, run):
        return found.update({arguments["uid"]: arguments}) if name == "commit" else run()

    rig.database.around = around
    for run in runs:
        rig.advance(run)
    del rig.database.around
    return list(found.values())


def test_each_call_has_its_own_reply_or_error_even_if_the_server_has_lost_the_script(rig, database):
    first, damaged, last = first_commits(rig, 3)
    rig.redis.set(rig.key("run", damaged["uid"]), "text")
    rig.redis.script_flush()
    calls = [Call("commit", each) for each in (first, damaged, last, first | {"revision": "late"})]

    counted, [one], error, [other], late = database.batch([("INCR", "counter"), *calls])

    assert (counted, one[0], other[0], late) == (1, first["uid"], last["uid"], None)
    assert isinstance(error, DamagedRecord)
    assert rig.redis.get("counter") == "1"


@pytest.mark.parametrize(("cost", "commands"), [(1, 1), (BUDGET / 2, 2), (BUDGET * 2, 4)])
def test_calls_share_a_command_within_the_budget(rig, database, cost, commands):
    calls = [Call("commit", each, cost) for each in first_commits(rig, 4)]
    database.batch(calls[:1])
    rig.redis.config_resetstat()

    assert all(database.batch(calls))
    assert rig.redis.info("commandstats")["cmdstat_evalsha"]["calls"] == commands


def test_a_full_redis_refuses_only_the_calls_that_need_memory(rig, database):
    [commit] = first_commits(rig, 1)
    rig.redis.config_set("maxmemory", 1)

    refused, [send] = database.batch([("SET", "key", 1), Call("commit", commit)])

    assert isinstance(refused, RedisUnavailable)
    assert send[0] == commit["uid"]


def test_a_batch_with_one_replicated_script_is_not_answered_without_the_replicas(rig):
    [commit] = first_commits(rig, 1)
    settings = Settings(url=rig.database.url, prefix=rig.database.endpoint.prefix, wait_for_replicas=1)
    with closing(Database(Endpoint.of(settings), patience=0)) as database:
        assert database.batch([("ECHO", "a")]) == ["a"]
        with patch("wavegraph.store.replicas._WAIT_MILLISECONDS", 1), pytest.raises(RedisUnavailable, match="0 of 1"):
            database.batch([("ECHO", "a"), Call("commit", commit)])


@pytest.mark.parametrize("name", sorted(path.stem for path in (Path(store.__file__).parent / "lua").glob("*.lua")))
def test_a_script_has_every_function_that_it_names_and_no_other(name):
    lua = Path(store.__file__).parent / "lua"
    shared = {each for path in lua.glob("lib/*") for each in re.findall(DEFINITION, path.read_text(), re.M)}
    source = load_script(name).source
    defined = re.findall(DEFINITION, source, re.M)

    assert shared.intersection(re.findall(r"(?<![\w.])(\w+)\(", source)) <= {
        *defined,
        *re.findall(r"local (\w+)", source),
    }
    assert [each for each in defined if len(re.findall(rf"\b{each}\b", source)) < 2] == []
