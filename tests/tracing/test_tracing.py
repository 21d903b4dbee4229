import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from tests.support.cluster import Cluster
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE, wait_for
from tests.tracing.collector import Collector

SECRET = "state-value-8c1f"
STATE = {"secret": SECRET, "items": [1, 2]}
BELOW_THE_ROOT = [
    "START -> flaky",
    "broken",
    "broken --on_error--> mend",
    "each",
    "flaky",
    "flaky -> broken",
    "flaky -> each",
    "flaky -> research",
    "mend",
    "mend --fine--> END",
    "research",
]


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module", params=["prefork", "threads", "asyncio"])
def traced(request, collector, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    with Cluster(redis_server.url, folder, **collector.env, WAVEGRAPH_LEASE_SECONDS=4) as cluster:
        cluster.first_coordinator = cluster.coordinator(wait=False)
        cluster.worker("tests.tracing.graphs", pool=request.param, concurrency=2)
        yield cluster


def python(code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=clean_environment(**env), cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_the_tree(collector, root):
    def one(name):
        [span] = wait_for(lambda: collector.named(name, root.trace), name)
        return span

    assert collector.children(root) == BELOW_THE_ROOT
    assert root.attributes["wavegraph.status"] == "done"
    assert [name for name, _ in one("flaky").notes] == ["attempt", "exception", "attempt"]
    assert (one("flaky").attributes["wavegraph.attempts"], one("flaky").error) == (2, "")
    assert one("broken").error == "KeyError"
    assert one("mend --fine--> END").attributes["wavegraph.label"] == "fine"
    assert collector.children(one("research")) == ["START -> fetch", "fetch"]
    assert one("own span").parent == one("fetch").id
    assert root.start <= one("research").start <= one("fetch").start < one("fetch").end <= root.end
    assert sorted(span.attributes.get("wavegraph.item", -1) for span in collector.named("each", root.trace)) == [
        -1,
        0,
        1,
    ]
    assert not any(SECRET.encode() in body for body in collector.bodies)


def test_a_child_run_is_beneath_the_node_that_called_it(traced, collector):
    run = traced.client.submit("calling")
    root = collector.root_of(run.id)
    [call] = wait_for(lambda: collector.named("call", root.trace), "the node's span")

    child = collector.root_of(run.children()[0].id)

    assert (child.trace, child.parent) == (root.trace, call.id)


def test_a_run_on_a_cluster_is_one_trace_beneath_the_submitters_span(traced, collector):
    with TracerProvider().get_tracer(__name__).start_as_current_span("request") as request:
        run = traced.client.submit("traced", STATE)

    root = collector.root_of(run.id)

    assert (int(root.trace, 16), int(root.parent, 16)) == (request.context.trace_id, request.context.span_id)
    check_the_tree(collector, root)
    [flaky] = collector.named("flaky", root.trace)
    wait_for(lambda: collector.children(flaky) == ["run/wavegraph.node"] * 2, "Celery's span for each attempt")


def test_a_run_in_one_process_gives_the_same_tree(collector):
    code = f"""
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
from tests.tracing.graphs import traced
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
traced.run({STATE}, run_id="local")
"""
    python(code, **collector.env)

    check_the_tree(collector, collector.root_of("local"))


def test_the_variables_alone_turn_tracing_on_in_one_process(collector):
    python(f"from tests.tracing.graphs import traced; traced.run({STATE}, run_id='by-variables')", **collector.env)

    assert collector.children(collector.root_of("by-variables")) == BELOW_THE_ROOT


def test_undos_and_on_end_are_spans_of_the_run(collector):
    code = """
from wavegraph import START, Graph
graph = Graph("undoing").map("pay", lambda item: 1 / item, over="items", key="out", undo=lambda item: None)
graph.edge(START, "pay").on_end(lambda result: None).run({"items": [1, 0]}, run_id="undoing")
"""
    python(code, **collector.env)

    root = collector.root_of("undoing")
    assert collector.children(root) == ["START -> pay", "_on_end", "pay", "pay:undo", "pay:undo"]
    assert root.attributes["wavegraph.undo"] == "undone"


def test_what_agents_spent_is_on_the_node_and_the_run(collector):
    code = """
from pydantic_ai import Agent
from wavegraph import START, Graph
from wavegraph.agents import Loop
graph = Graph("writing").node("write", Loop(Agent("test")).as_node("Hello", key="text")).edge(START, "write")
graph.run(run_id="spending", plugins=[lambda event: event.type == "graph_end" and print(event.usage.output_tokens)])
"""
    tokens = int(python(code, **collector.env))

    root = collector.root_of("spending")
    for span in (root, *collector.named("write", root.trace)):
        assert span.attributes["gen_ai.usage.output_tokens"] == tokens > 0
        assert span.attributes["wavegraph.usage.model_calls"] == 1


def test_a_retry_goes_on_in_the_same_trace(traced, collector):
    run = traced.client.submit("failing", STATE)
    first = collector.root_of(run.id)
    run.result(PATIENCE)

    run.retry()

    [second] = wait_for(lambda: [span for span in collector.named("graph.run", first.trace) if span.id != first.id])
    assert (first.error, second.parent, collector.children(second)) == ("failed", first.id, ["flaky"])


@pytest.mark.parametrize(("wave", "ran"), [(0, {"flaky", "mend"}), (1, {"mend"})])
def test_a_fork_has_a_trace_of_its_own_with_what_it_ran(traced, collector, wave, ran):
    run = traced.client.submit("traced", STATE)
    source = collector.root_of(run.id)
    run.result(PATIENCE)

    root = collector.root_of(run.fork(wave).id)

    assert root.trace != source.trace
    assert root.attributes["wavegraph.status"] == "done"
    assert {"flaky", "mend"}.intersection(collector.children(root)) == ran


def test_a_cancelled_run_closes_its_spans(traced, collector, ledger):
    run = traced.client.submit("interrupted", {**STATE, "ledger": str(ledger)})
    ledger.wait_for_call("gated")

    run.cancel()

    root = collector.root_of(run.id)
    ledger.open("gated")
    assert root.attributes["wavegraph.status"] == "cancelled"
    assert collector.named("gated", root.trace)[0].attributes["wavegraph.halted"] is True


def test_a_submitter_that_does_not_sample_is_obeyed(traced, collector):
    with TracerProvider(ALWAYS_OFF).get_tracer(__name__).start_as_current_span("request") as request:
        unsampled = traced.client.submit("traced", STATE)
    unsampled.result(PATIENCE)

    collector.root_of(traced.client.submit("traced", STATE).id)  # whatever came before this has been exported

    trace_id = f"{request.get_span_context().trace_id:032x}"
    assert [span for span in list(collector.spans.values()) if span.trace == trace_id] == []


def test_the_trace_is_whole_after_a_failed_export_a_killed_coordinator_and_a_pause(traced, collector, ledger):
    collector.refusal, refusals = 401, collector.refusals
    run = traced.client.submit("interrupted", {**STATE, "ledger": str(ledger)})
    ledger.wait_for_call("gated")
    wait_for(lambda: collector.refusals > refusals, "an export to fail")
    traced.first_coordinator.kill()
    collector.refusal = None
    ledger.open("gated")
    traced.coordinator()

    run.answer(run.result(PATIENCE)["_interrupts"][0]["id"], True)

    root = collector.root_of(run.id)
    whole = ["START -> gated", "approve", "approve -> last", "gated", "gated -> approve", "last"]
    wait_for(lambda: collector.children(root) == whole, "every span")
    assert [name for name, _ in root.notes] == ["paused", "resumed"]
    assert [name for name, _ in collector.named("approve", root.trace)[0].notes] == ["attempt", "question", "attempt"]
    assert not any(SECRET.encode() in body for body in collector.bodies)


@pytest.mark.parametrize("env", [{}, {"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "true"}])
def test_while_it_is_off_opentelemetry_is_not_even_imported(env):
    code = """
import sys
from wavegraph import START, Graph
Graph("plain").node("a").edge(START, "a").run()
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    assert python(code, **env) == "[]\n"
