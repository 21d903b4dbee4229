import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from wavegraph import ConfigurationError
from wavegraph.embedded import programs
from wavegraph.embedded.cluster import EmbeddedCluster


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def only_on_path(version, folder, monkeypatch):
    program = folder / "redis-server"
    program.write_text(f"#!/bin/sh\necho Redis server v={version} sha=00000000:0")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return program


def test_a_server_on_path_is_taken(tmp_path, monkeypatch):
    program = only_on_path("7.0.15", tmp_path, monkeypatch)

    assert programs.server_program() == program


def test_one_that_is_too_old_is_passed_over_for_conda_forges(tmp_path, monkeypatch):
    only_on_path("6.2.14", tmp_path, monkeypatch)

    with EmbeddedCluster([], workers=0, coordinators=0) as cluster, redis.Redis.from_url(cluster.url) as server:
        assert server.info()["server_name"] == "valkey"


def test_of_several_that_fetch_at_once_one_installs_and_all_wait_for_it(empty_cache, monkeypatch):
    installs, together = [], threading.Barrier(4)

    async def install(package, prefix, downloads):
        installs.append(package)
        await asyncio.sleep(0.1)  # room for the others to go wrong
        (prefix / "bin").mkdir(parents=True)

    def fetch(_):
        together.wait()
        return programs.fetch("tool").is_dir()

    monkeypatch.setattr(programs, "_install", install)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fetch, range(4)))
    assert installs == ["tool"]


def test_a_fetch_that_broke_off_is_explained_and_starts_afresh(empty_cache, monkeypatch):
    outcomes = [OSError("connection lost"), None]

    async def install(package, prefix, downloads):
        (prefix / "bin").mkdir(parents=True)
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setattr(programs, "_install", install)
    with pytest.raises(ConfigurationError, match=r"connection lost.*put it on PATH"):
        programs.fetch("tool")

    assert programs.fetch("tool").is_dir()
    assert outcomes == []


def test_it_fetches_where_an_event_loop_is_running(empty_cache, monkeypatch):
    async def install(package, prefix, downloads):
        (prefix / "bin").mkdir(parents=True)

    async def in_an_async_test():
        return programs.fetch("tool")

    monkeypatch.setattr(programs, "_install", install)

    assert asyncio.run(in_an_async_test()).is_dir()
