from tests.api.serving import problem, rest, submit
from tests.support.waiting import wait_for


def test_a_graph_is_paused_listed_measured_and_resumed(http, working):
    def metrics():
        return http.get(f"{working.address}/metrics").text

    try:
        pause = http.post("graphs/maze/pause", json={"by": "ana", "reason": "the bank is away"}).json()
        assert (pause["graph"], pause["by"], pause["verified"], pause["backlog"]) == ("maze", "ana", False, 0)
        assert http.get("paused").json()["items"] == [pause]
        run = submit(http, "maze")
        wait_for(lambda: 'wavegraph_pause_backlog{graph="maze"} 2.0' in metrics(), "its first two nodes")
        assert 'wavegraph_graph_paused{graph="maze"} 1.0' in metrics()
    finally:
        assert http.post("graphs/maze/resume").json() == {"resumed": True}

    assert rest(http, run)["status"] != "running"
    assert 'wavegraph_graph_paused{graph="maze"} 0.0' in metrics()
    assert problem(http.post("graphs/mace/pause")) == (404, "unknown_graph")
