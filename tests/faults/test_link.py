"""The client that keeps its connection must be as safe as one that borrows it for each command."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from wavegraph import link as module
from wavegraph.link import Link


@pytest.fixture
def link(redis_server):
    pool = redis.ConnectionPool.from_url(redis_server.url, decode_responses=True, encoding_errors="replace")
    yield Link(pool)
    pool.disconnect()


def connection_id(link):
    return link.execute_command("CLIENT", "ID")


def test_a_busy_link_goes_to_the_pool_once(link, monkeypatch):
    monkeypatch.setattr(module, "_FRESH_SECONDS", 600)
    link.ping()
    monkeypatch.setattr(link.connection_pool, "get_connection", lambda: pytest.fail("it went to the pool"))

    assert link.echo("again") == "again"


def test_a_connection_that_the_server_closed_while_idle_costs_no_error(link, redis_server, monkeypatch):
    monkeypatch.setattr(module, "_FRESH_SECONDS", 0)
    closed = connection_id(link)
    redis_server.client.client_kill_filter(_id=closed)

    assert connection_id(link) != closed


def test_a_connection_that_broke_in_use_costs_one_error(link, redis_server, monkeypatch):
    monkeypatch.setattr(module, "_FRESH_SECONDS", 600)
    redis_server.client.client_kill_filter(_id=connection_id(link))

    with pytest.raises(redis.ConnectionError):
        link.ping()
    assert link.ping()


def test_threads_get_their_own_replies(link):
    words = [str(number) for number in range(500)]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(link.echo, words)) == words


def test_a_fork_does_not_speak_on_its_parents_connection(link, monkeypatch):
    monkeypatch.setattr(module, "_FRESH_SECONDS", 600)
    parents = connection_id(link)

    if not (child := os.fork()):
        is_shared = True
        try:
            is_shared = connection_id(link) == parents
        finally:
            os._exit(is_shared)

    assert os.waitpid(child, 0)[1] == 0
    assert connection_id(link) == parents


def test_odd_words_are_treated_as_redis_py_treats_them(link):
    assert link.echo("a\ud800") == "a?"
    assert link.config_get("appendonly") == {"appendonly": "yes"}
    with pytest.raises(redis.DataError):
        link.echo(None)
