"""No `OTEL_*` variable stops work, and a collector's refusal does not block the outbox."""

import subprocess
import sys

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE, wait_for
from tests.tracing.collector import Collector
from tests.tracing.test_tracing import BELOW_THE_ROOT, STATE

TWO_RUNS = """
from wavegraph import START, Graph
for _ in range(2):
    assert Graph("plain").node("a").edge(START, "a").run()["_status"] == "done"
"""


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def warnings_of(code, env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=clean_environment(**env), cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("env", "warning", "is_traced"),
    [
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "'pigeon' is not installed", False),
        ({"OTEL_TRACES_EXPORTER": "pigeon, otlp"}, "'pigeon' is not installed", True),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "'otlp_proto_grpc' is not installed", False),
        ({"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "vault"}, "'vault' is not installed", False),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "tracing is off", False),
        ({"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many"}, "tracing is off", False),
        ({"OTEL_PYTHON_TRACER_PROVIDER": "absent"}, "tracing is off", False),
    ],
)
def test_a_variable_that_cannot_be_followed_draws_one_warning(collector, env, warning, is_traced):
    assert warnings_of(TWO_RUNS, collector.env | env).count(warning) == 1
    assert len(collector.named("graph.run")) == (2 if is_traced else 0)


def test_without_the_extra_the_warning_says_what_to_install(collector):
    hide = "import sys; sys.modules['opentelemetry.exporter'] = None"

    assert "pip install '.[otel]'" in warnings_of(hide + TWO_RUNS, collector.env)


def test_a_cluster_works_without_the_exporter(redis_server, tmp_path):
    with Cluster(redis_server.url, tmp_path, OTEL_TRACES_EXPORTER="pigeon") as cluster:
        processes = [cluster.coordinator(wait=False), cluster.worker("tests.tracing.graphs", concurrency=2)]

        assert cluster.client.submit("traced", STATE).result(PATIENCE)["_status"] == "done"
        assert [process.output().count("'pigeon' is not installed") for process in processes] == [1, 1]


def test_refused_spans_leave_the_outbox_and_a_missing_propagator_costs_none(collector, redis_server, tmp_path):
    with Cluster(redis_server.url, tmp_path, **collector.env, OTEL_PROPAGATORS="tracecontext,pigeon") as cluster:
        coordinator = cluster.coordinator(wait=False)
        worker = cluster.worker("tests.tracing.graphs", pool="threads")
        collector.refusal = 400

        cluster.client.submit("traced", STATE).result(PATIENCE)

        coordinator.wait_for_line("that the collector refused with 400")
        wait_for(lambda: redis_server.client.xlen(f"{cluster.prefix}:spans") == 0, "an empty outbox")
        collector.refusal = None
        root = collector.root_of(cluster.client.submit("traced", STATE).id)
        wait_for(lambda: collector.children(root) == BELOW_THE_ROOT, "every span")
        assert "Celery's own spans are off" in worker.output()


def test_a_batch_that_is_too_large_is_sent_in_parts(collector):
    collector.largest_body = 1_000

    warnings_of(TWO_RUNS, collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "60000"})

    assert collector.refusals
    assert sorted(span.name for span in collector.spans.values()) == sorted(["START -> a", "a", "graph.run"] * 2)
