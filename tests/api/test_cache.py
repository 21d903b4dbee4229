from tests.api.serving import problem, rest


def test_a_cache_is_refreshed_and_cleared(http):
    def draw(**options):
        run = http.post("runs", json={"graph": "cached", **options}).json()
        return rest(http, f"runs/{run['id']}")["result"]["lot"]

    first, hit, refreshed = draw(), draw(), draw(refresh=["draw"])

    assert first == hit != refreshed == draw()
    assert http.post("graphs/cached/clear-cache", json={"node": "draw"}).json() == {"cleared": 1}
    assert http.post("graphs/cached/clear-cache").json() == {"cleared": 0}
    assert problem(http.post("runs", json={"graph": "cached", "refresh": ["drew"]})) == (
        422,
        "invalid_input",
        "refresh",
    )
    assert problem(http.post("graphs/cashed/clear-cache")) == (404, "unknown_graph")
