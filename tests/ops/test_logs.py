import asyncio
import json
import logging
import warnings
from datetime import datetime

import pytest

from tests.manual.pages import samples
from tests.protocol.rig import parallel
from tests.support.cluster import Cluster
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE
from wavegraph import START, ConfigurationError, Graph
from wavegraph.observe.logs import log_to_stderr

logger = logging.getLogger("shop")
logger.setLevel(logging.INFO)


def plain(state):
    logger.info("%s", state["id"], extra={"cents": 250, "odd": {1j}})


async def awaited(state, ctx):
    await asyncio.sleep(0.01)  # so that the runs take turns on the loop
    await asyncio.gather(asyncio.to_thread(logger.info, state["id"]), ctx.astep("step", logger.info, state["id"]))
    logger.info(state["id"])


def item(_, state, ctx):
    if ctx.attempt == 1:
        raise ValueError("once")
    logger.info(state["id"])


graph = (
    Graph("logs")
    .node("plain", plain)
    .node("inner", Graph("inner").node("awaited", awaited).edge(START, "awaited"))
    .map("each", item, over="items", key="out", retries=1, backoff=0)
    .edge(START, "plain", "inner", "each")
)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def coordinated(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("logs"), WAVEGRAPH_LOG_FORMAT="json") as cluster:
        cluster.coordinator(wait=False)
        yield cluster


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_what_a_node_logs_names_its_own_run_and_node(coordinated, pool):
    worker = coordinated.worker(__name__, pool=pool)
    ids = [f"{pool}-{number}" for number in range(4)]
    for run in [coordinated.client.submit(graph, {"id": each, "items": [0]}, run_id=each) for each in ids]:
        assert run.result(PATIENCE)["_status"] == "done"
    worker.popen.terminate()
    worker.wait()

    lines = records(worker.output())

    ours = [line for line in lines if line["logger"] == "shop"]
    places = [("each", 2, 0), *[("inner/awaited", 1, None)] * 3, ("plain", 1, None)]
    assert sorted((line["run_id"], line["message"], line["node"], line["attempt"], line["item"]) for line in ours) == [
        (each, each, *place) for each in ids for place in places
    ]
    [shown] = samples(ROOT / "docs/monitoring.md", "json")
    assert all(line.keys() - {"odd"} == json.loads(shown).keys() for line in ours if line["node"] == "plain")
    assert {line["cents"] for line in ours if line["node"] == "plain"} == {250}
    failures = [line for line in lines if line["logger"] == "wavegraph.nodes"]
    assert sorted((line["run_id"], line["level"], line["node"], line["item"]) for line in failures) == [
        (each, "WARNING", "each", 0) for each in ids
    ]
    assert {line.get("run_id") for line in lines if line not in ours + failures} == {None}
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    assert any("is ready" in line["message"] for line in records(coordinated.processes[0].output()))


@pytest.fixture
def start_logging(monkeypatch):
    """In this process, from the handlers that it is given."""

    def start(*handlers, log_format="json"):
        monkeypatch.setenv("WAVEGRAPH_LOG_FORMAT", log_format)
        monkeypatch.setattr(logging.root, "handlers", list(handlers))
        log_to_stderr()

    yield start
    logging.captureWarnings(False)
    logging.getLogger("wavegraph").setLevel(logging.NOTSET)


def test_a_coordinator_names_the_run_by_its_id(rig, start_logging, capsys):
    run = rig.submit(parallel("a"), run_id="order-17")
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), "junk")
    start_logging()

    rig.advance(run)

    [line] = records(capsys.readouterr().err)
    assert (line["level"], line["run_id"]) == ("ERROR", "order-17")
    assert "order-17" in line["message"]


def test_a_traceback_a_warning_and_any_text_are_one_line_each(start_logging, capsys):
    text = 'a\n{"level": "ERROR"}\x1b[2J\u2028\ud800'
    start_logging()

    logger.error(text, exc_info=ValueError("two\nlines"))
    warnings.warn("old", stacklevel=1)

    error, warning = records(capsys.readouterr().err)
    assert (error["message"], error["traceback"]) == (text, "ValueError: two\nlines")
    assert "UserWarning: old" in warning["message"]


@pytest.mark.parametrize("console", [[], [logging.StreamHandler]])
def test_a_users_console_handler_writes_json_and_their_file_is_left_alone(start_logging, capsys, tmp_path, console):
    file = logging.FileHandler(tmp_path / "log")
    start_logging(file, *(make() for make in console))

    logger.info("hello")
    file.close()

    assert [line["message"] for line in records(capsys.readouterr().err)] == ["hello"]
    assert (tmp_path / "log").read_text() == "hello\n"


def test_an_unknown_format_is_refused(start_logging):
    with pytest.raises(ConfigurationError, match=r"WAVEGRAPH_LOG_FORMAT: .*'text' or 'json'"):
        start_logging(log_format="xml")
