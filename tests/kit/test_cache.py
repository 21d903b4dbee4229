"""No test gets the hits of another."""

import subprocess
import sys
from itertools import count

from wavegraph import START, Cache, Graph
from wavegraph.testing import crash_test, run_graph, stubbed

calls = count(1)
graph = Graph("kit-cache").map("m", lambda item: next(calls), over="items", key="out", cache=Cache([])).edge(START, "m")
INPUT = {"items": ["a", "a"]}


def test_each_run_of_the_kit_and_each_stubbed_copy_has_its_own_cache():
    real = graph.run(INPUT)["out"]
    first, second = (run_graph(graph, INPUT)["out"] for _ in range(2))
    stubs = [stubbed(graph, {"m": lambda item, *, word=word: word}).run(INPUT)["out"] for word in "xy"]

    assert first == [real[0] + 1] * 2 and second == [real[0] + 2] * 2
    assert stubs == [["x", "x"], ["y", "y"]]
    assert graph.run(INPUT)["out"] == real


def test_a_crash_test_runs_a_cached_node_each_time():
    effects = []
    sending = Graph("kit-effects").node("n", lambda state, ctx: ctx.step("send", effects.append, 1), cache=Cache([]))

    assert crash_test(sending.edge(START, "n"), reset=effects.clear, effects=lambda: set(effects)).crashes


def test_the_fixtures_empty_both_caches_before_each_test(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["wavegraph.testing.fixtures"]')
    (tmp_path / "test_theirs.py").write_text("""
import pytest
from wavegraph import START, Cache, Graph

g = Graph("g").node("n", lambda state: None, cache=Cache([])).edge(START, "n")

@pytest.mark.parametrize("again", [False, True])
def test_it(wavegraph_client, again):
    events = []
    for _ in range(2):
        g.run(plugins=[events.append])
        events += wavegraph_client.submit("g").events()
    assert [event.cached for event in events if event.type == "node_end"] == [False, False, True, True]
""")

    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)

    assert "2 passed" in done.stdout, done.stdout
