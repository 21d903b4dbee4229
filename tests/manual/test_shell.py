"""A page's shell samples are typed in, in order. Its scene sets up what the page assumes, and checks the end."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest

from tests.agents.provider import Provider
from tests.agents.test_example import newsroom
from tests.manual.pages import PAGES, files_on, samples
from tests.manual.terminal import Terminal
from tests.support.processes import ROOT
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE
from tests.tracing.collector import Collector
from wavegraph import Client, UnknownRun

NOT_TYPED = {
    "make demo": "tests/embedded/test_demo.py runs what it calls",
    "make shop": "tests/test_shop.py runs it",
    "make assistant": "tests/page/test_assistant.py runs it",
    "make test": "it is what runs this",
    "SIMULATION_SEEDS=": "tests/simulation runs with fewer seeds",
    "pip install": "the extra is installed already",
    "export ARTICLE_MODEL=openai:": "it needs an account",
    "docker compose": "it needs an engine; tests/embedded/test_compose.py runs the file's commands without one",
    "kubectl": "it needs a cluster; tests/ops/test_files.py validates the manifests",
}
SCENES = {}


def scene(*pages):
    return lambda function: SCENES.update(dict.fromkeys(pages, contextmanager(function)))


def lines_of(page):
    return [line for line in "".join(samples(page, "sh")).replace("\\\n", "").splitlines() if line]


def module(name, more=""):
    graph = f"Graph({name!r}).node('a', lambda state: {{'ran': True}}).edge(START, 'a')"
    return f"from wavegraph import START, Graph\n{name} = {graph}{more}\n"


def finish(cluster, graph, run_id=None):
    assert cluster.client.submit(graph, run_id=run_id).result(PATIENCE)["_status"] == "done"


def serve(terminal, graph):
    terminal.write("served.py", module(graph))
    terminal.type("wavegraph coordinator")
    terminal.type("wavegraph worker served.py --pool threads")


@contextmanager
def stopping_dev(terminal):
    try:
        yield
    finally:
        terminal.stop_dev()


@scene("quickstart.md")
def _(terminal, cluster):
    def await_the_question():
        with Client(terminal.env["WAVEGRAPH_URL"], prefix="wavegraph") as client:
            client.get("order-17").result(PATIENCE)

    with stopping_dev(terminal):
        yield {"wavegraph explain order-17": await_the_question, "wavegraph dev orders.py  # again": terminal.stop_dev}
    _, explanation, result = terminal.said
    assert "Charge 36?" in explanation and '"shipment"' in result


@scene("production.md")
def _(terminal, cluster):
    serve(terminal, "order")
    yield
    assert re.search(r"^warning +redundancy", terminal.said[0], re.MULTILINE)


@scene("local-cluster.md")
def _(terminal, cluster):
    terminal.write("input.json", '{"name": "Ada"}')
    with stopping_dev(terminal):
        yield
    assert ["Hello, Ada" in said for said in terminal.said] == [True] * 3


@scene("workers.md")
def _(terminal, cluster):
    (terminal.folder / "shop.py").unlink()
    terminal.write("shop/flows.py", module("flow", ".node('b', queue='gpu').edge('a', 'b')"))
    terminal.write("reports.py", module("report"))
    yield
    finish(cluster, "flow")
    finish(cluster, "report")
    assert sorted(len(worker.queues) for worker in cluster.client.workers().workers) == [1, 1, 2, 2]


@scene("deploys.md")
def _(terminal, cluster):
    serve(terminal, "order")
    terminal.write("shop/graphs.py", module("order", ".node('b').edge('a', 'b')"))
    yield
    assert cluster.client.submit("order").result(PATIENCE)["_path"] == ["a", "b"]


@scene("deploying.md")
def _(terminal, cluster):
    serve(terminal, "words")
    yield
    assert len((terminal.folder / ".env").read_text().strip().removeprefix("WAVEGRAPH_API_TOKEN=")) == 48


@scene("http-api.md")
def _(terminal, cluster):
    serve(terminal, "refund")
    yield
    _, awaited, stream = terminal.said
    assert '"ran":true' in awaited and "graph_end" in stream


@scene("blobs.md")
def _(terminal, cluster):
    terminal.env["WAVEGRAPH_BLOBS"] = str(cluster.folder / "blobs")
    terminal.write("notes.txt", "quiet")
    for command in ("coordinator", "worker papers.py --concurrency 1", "serve"):
        terminal.type(f"wavegraph {command}")
    yield {
        "wavegraph download $BLOB_ID -o copy.txt": lambda: terminal.env.update(
            BLOB_ID=json.loads(terminal.said[2])["id"]
        )
    }
    assert '"size":5' in terminal.said[0] and '"name": "loud.txt"' in terminal.said[1]
    assert (terminal.folder / "copy.txt").read_text() == "quiet"


@scene("monitoring.md")
def _(terminal, cluster):
    terminal.type(f"export WAVEGRAPH_API_TOKEN={'a' * 32} WAVEGRAPH_API_READ_TOKEN={'b' * 32}")
    terminal.type("wavegraph serve")
    yield
    assert "# TYPE wavegraph_" in terminal.said[0]


@scene("retention.md")
def _(terminal, cluster):
    serve(terminal, "order")
    finish(cluster, "order", "order-17")
    yield {"wavegraph delete order-17 --force": lambda: finish(cluster, "order", "order-17")}
    with pytest.raises(UnknownRun):
        cluster.client.get("order-17").status()


@scene("schedules.md")
def _(terminal, cluster):
    terminal.type("wavegraph worker reports.py --pool threads")
    yield
    assert [(each.name, each.waiting) for each in cluster.client.schedules()] == [("nightly", 4), ("hourly", 0)]


@scene("runbook.md")
def _(terminal, cluster):
    if not shutil.which("redis-cli"):
        pytest.skip("needs redis-cli")
    with RedisServer(cluster.folder / "redis", "--repl-diskless-sync-delay", "0") as server:
        terminal.env["WAVEGRAPH_URL"] = server.url
        yield
    assert (terminal.folder / "dump.rdb").read_bytes().startswith((b"REDIS", b"VALKEY"))


@scene("encryption.md")
def _(terminal, cluster):
    yield
    assert "written with by 1 of the processes" in terminal.said[0]


@scene("tracing.md")
def _(terminal, cluster):
    terminal.write("graphs.py", module("traced"))
    with Collector() as collector:
        terminal.swaps["http://localhost:4318"] = collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
        terminal.env["OTEL_BSP_SCHEDULE_DELAY"] = "20"
        yield
        finish(cluster, "traced", "one")
        assert collector.root_of("one").attributes["wavegraph.status"] == "done"


@scene("agents.md")
def _(terminal, cluster):
    terminal.write("examples/article.py", (ROOT / "examples/article.py").read_text())
    with Provider(newsroom) as provider:
        terminal.swaps |= {"<model>": "loopback", "http://127.0.0.1:8080/v1": provider.url}
        yield
    assert '"_status": "done"' in terminal.said[0] and len(provider.requests) == 8


def typed(page):
    if page.name == "runbook.md":  # tests/test_shop.py types its other commands, which need the shop.
        return [line for line in lines_of(page) if not line.startswith("wavegraph ")]
    return [line for line in lines_of(page) if not line.startswith(tuple(NOT_TYPED))]


@pytest.mark.parametrize("page", [page for page in PAGES if typed(page)], ids=lambda page: page.name)
def test_the_commands_work(page, cluster):
    terminal = Terminal(cluster)
    for name, text in files_on(page).items():
        terminal.write(name, text)

    with SCENES[page.name](terminal, cluster) as before:
        for line in typed(page):
            (before or {}).get(line, int)()
            terminal.type(line)


@pytest.mark.parametrize("start", NOT_TYPED)
def test_what_is_left_out_is_still_in_the_manual(start):
    assert any(line.startswith(start) for page in PAGES for line in lines_of(page))
