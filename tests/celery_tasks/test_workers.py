"""`ctx.task` with real Celery workers of the user's app, on Redis and on RabbitMQ."""

import json
import sys
from contextlib import ExitStack

import pytest
from celery import Celery

from tests.celery_tasks import flows
from tests.support.cluster import Cluster
from tests.support.rabbitmq_server import rabbitmq_server
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for

TOUR = {
    "failure": ["charge", "ValueError", True],
    "routed": 125,
    "typed": {"total": "9.90", "at": "2030-01-02T00:00:00Z"},
    "retries": 2,
    "chained": 16 * 1.25**4,
}


@pytest.fixture(scope="module", params=["redis", "rabbitmq"])
def shop(request, redis_server, tmp_path_factory):
    """A cluster of ours, with the shop's Celery worker as `shop.theirs`."""
    with ExitStack() as stack:
        backend = stack.enter_context(RedisServer(tmp_path_factory.mktemp("backend"))).url
        broker = backend
        if request.param == "rabbitmq":
            broker = stack.enter_context(rabbitmq_server(tmp_path_factory.mktemp("rabbitmq")))
        folder = tmp_path_factory.mktemp("cluster")
        cluster = stack.enter_context(Cluster(redis_server.url, folder, SHOP_BROKER=broker, SHOP_BACKEND=backend))
        command = "-m celery -A tests.celery_tasks.shop worker -c 1 -Q celery,taxes -l INFO --without-mingle"
        cluster.theirs = cluster.start(sys.executable, *command.split())
        cluster.coordinator(wait=False)
        cluster.worker(flows.__name__, pool="prefork" if request.param == "redis" else "threads", concurrency=2)
        cluster.theirs.wait_for_line("ready.")
        yield cluster


def test_routes_retries_countdowns_chains_and_failures(shop, tmp_path):
    result = shop.client.submit("tour", {"path": str(tmp_path / "charges")}).result(PATIENCE)

    assert result["errors"] == {}
    assert {key: result[key] for key in TOUR} == TOUR
    assert len((tmp_path / "charges").read_text().split()) == 1


def test_the_same_in_one_process(shop, tmp_path):
    imports = "import json, sys; from tests.celery_tasks import flows, shop"
    code = f"{imports}; print(json.dumps(flows.tour.run(dict(path=sys.argv[1]))))"
    process = shop.start(sys.executable, "-c", code, tmp_path / "charges")

    assert process.wait() == 0
    assert json.loads(process.output()).items() >= TOUR.items()


def test_async_items_of_a_map_in_a_subgraph_outnumber_the_slots(shop):
    result = shop.client.submit("nested", {"amounts": [4, 8, 12, 16, 20]}).result(PATIENCE)

    assert result["taxed"] == [5, 10, 15, 20, 25]


def test_each_attempt_sends_a_new_task_and_no_secret_or_address_is_stored(shop, redis_server, tmp_path):
    run = shop.client.submit("payment", {"path": str(tmp_path / "charges"), "declines": 2, "_card": "4242-4242"})

    assert run.result(PATIENCE)["errors"] == {
        "pay": "TaskFailed: the task 'charge' failed: ValueError: declined [private]"
    }
    redis = redis_server.client
    stored = str([redis.hgetall(key) for key in redis.scan_iter(f"{shop.prefix}:run:{run._uid}*", _type="hash")])
    assert "declined" in stored and "4242-4242" not in stored and "127.0.0.1" not in stored

    run.retry(private={"_card": "4242-4242"})

    assert run.result(PATIENCE)["paid"] == "paid"
    assert len(set((tmp_path / "charges").read_text().split())) == 3


def test_explain_names_the_task_and_a_cancel_revokes_it(shop, tmp_path):
    run = shop.client.submit("payment", {"path": str(tmp_path / "charges"), "countdown": 3600})
    [finding] = wait_for(lambda: [each for each in run.explain().findings if each.kind == "wait"])
    task_id = finding.text.partition("ctx.task(charge[")[2].partition("]")[0]
    shop.theirs.wait_for_line(f"charge[{task_id}] received")

    run.cancel()

    assert run.result(PATIENCE)["_status"] == "cancelled"
    with Celery(broker=shop.env["SHOP_BROKER"], set_as_current=False) as app:
        wait_for(lambda: task_id in str(app.control.inspect(limit=1).revoked()), "the revoke")
