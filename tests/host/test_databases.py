"""Django's connections and the manual's SQLAlchemy recipe, on a real Postgres."""

import subprocess
import sys

import psycopg
import pytest

from tests.host.hosts import KINDS, hosting
from tests.manual.pages import files_on
from tests.support.cluster import WAVEGRAPH
from tests.support.postgres_server import postgres_server
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE, wait_for

WAYS = ["plain", "orm", "to_thread", "step"]


@pytest.fixture(scope="module")
def url():
    with postgres_server() as (url, _):
        yield url


@pytest.fixture(scope="module")
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="module", params=KINDS)
def host(request, url, redis_server, tmp_path_factory):
    env = {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "tests.host.shop.settings"}
    with hosting(request.param, "tests.host.shop.flows", redis_server, tmp_path_factory.mktemp("shop"), **env) as host:
        yield host


def backends(admin):
    rows = admin.execute("select pid from pg_stat_activity where datname is not null and pid <> pg_backend_pid()")
    return {pid for [pid] in rows}


def drop(admin, *pids):
    for pid in pids:
        admin.execute("select pg_terminate_backend(%s, 30000)", [pid])


def test_no_node_gets_the_connection_that_an_import_opened(host):
    result = host.run("plain", alias="kept")

    assert result["backend"] != result["at_import"]


@pytest.mark.parametrize("way", WAYS)
def test_by_default_a_connection_is_closed_after_its_node(host, admin, way):
    backend = host.run(way, alias="default")["backend"]

    wait_for(lambda: backend not in backends(admin), "the connection to close")


@pytest.mark.parametrize("way", WAYS)
def test_a_health_check_replaces_a_dropped_connection(host, admin, way):
    drop(admin, host.run(way, alias="checked")["backend"])

    assert host.run(way, alias="checked")["errors"] == {}


@pytest.mark.parametrize("way", ["plain", "orm"])
def test_a_persistent_connection_is_reused_and_its_loss_fails_one_node(host, admin, way):
    if host.kind == "local":
        way = "to_thread"  # only those threads keep their connections between runs there
    first, second = (host.run(way, alias="kept")["backend"] for _ in range(2))
    assert first == second or way == "to_thread"  # asyncio may start another thread
    drop(admin, first, second)

    errors = [host.run(way, alias="kept")["errors"] for _ in range(4)]

    assert 1 <= sum(map(bool, errors)) <= len({first, second})
    assert "failed in attempt 1: OperationalError" in host.log.read_text()


@pytest.mark.parametrize("host", KINDS[:1], indirect=True)
@pytest.mark.parametrize("way", ["plain", "orm"])
def test_in_one_process_a_persistent_connection_is_closed_after_the_run(host, admin, way):
    backend = host.run(way, alias="kept")["backend"]

    wait_for(lambda: backend not in backends(admin), "the connection to close")


def test_an_abandoned_query_does_not_hold_up_the_next_node(host, admin):
    with admin.transaction():
        admin.execute("select pg_advisory_xact_lock(1)")
        assert host.run("abandons")["errors"] == {}

        assert host.run("bounded", alias="default")["errors"] == {}


def test_a_validator_may_query_around_an_async_node(host):
    result = host.run("validated", alias="checked")

    assert (result["errors"], result["alias"]) == ({}, "default")


def test_a_run_inside_a_transaction_draws_a_warning(host):
    [[category, file, message]] = host.run("in_transaction", alias="default")["warnings"]

    assert category == "WavegraphWarning" and file.endswith("flows.py")
    assert "inside a transaction on the database 'default'" in message


def test_a_wide_async_map_opens_few_connections(host):
    result = host.run("wide", items=[0] * (150 if host.kind == "local" else 5))

    assert result["errors"] == {}
    assert len(set(result["backends"])) <= (32 if host.kind == "local" else 1)


@pytest.mark.parametrize(
    "configure",
    [
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'tests.faults.site.settings'",
        "from django.conf import settings; settings.configure(INSTALLED_APPS=['django.contrib.contenttypes'])",
    ],
)
def test_django_is_set_up_when_a_module_only_configures_it(tmp_path, configure):
    (tmp_path / "flows.py").write_text(f"""import os
from wavegraph import START, Graph
{configure}
def node(state):
    from django.contrib.contenttypes.models import ContentType
    return {{"table": ContentType._meta.db_table}}
graph = Graph("g").node("n", node).edge(START, "n")
""")
    command = [*WAVEGRAPH, "run", "--local", tmp_path / "flows.py"]

    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)

    assert "django_content_type" in done.stdout, done.stderr


def test_neither_django_nor_sentry_is_imported_unless_it_is_in_use():
    """kombu itself imports `django.utils.functional` wherever it is installed."""
    script = """import sys, wavegraph_workers.worker, wavegraph_workers.loader
from wavegraph import START, Graph
wavegraph_workers.loader.load_graphs(["tests.faults.graphs"])
assert Graph("g").node("n", lambda state: 1 / 0).edge(START, "n").run()["errors"]
print(sorted({"django.conf", "django.db", "asgiref", "sentry_sdk"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)

    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_the_sqlalchemy_recipe_survives_a_fork_and_a_dropped_connection(url, admin, redis_server, tmp_path, pool):
    (tmp_path / "orders.py").write_text(
        files_on(ROOT / "docs/workers.md")["orders.py"]
        + """
def backend(state):
    with engine.connect() as connection:
        return {"backend": connection.scalar(text("select pg_backend_pid()"))}

AT_IMPORT = backend({})["backend"]
probe = Graph("probe").node("n", lambda state: backend(state) | {"at_import": AT_IMPORT}).edge(START, "n")
"""
    )
    env = {"DATABASE_URL": url.replace("postgresql:", "postgresql+psycopg:")}
    with hosting(pool, tmp_path / "orders.py", redis_server, tmp_path, **env) as host:
        result = host.run("probe")
        assert result["backend"] != result["at_import"]
        drop(admin, result["backend"])

        assert host.run("orders")["answer"] == 42
