def test_a_cache_is_refreshed_and_cleared(wavegraph):
    def draw(*options):
        return wavegraph("submit", "cached", "--wait", *options).json["lot"]

    first, hit, refreshed = draw(), draw(), draw("--refresh", "draw")

    assert first == hit != refreshed
    assert wavegraph("clear-cache", "cached", "draw").err == "cleared 1 entry of 'cached'\n"
    assert wavegraph("clear-cache", "cached", "--json").json == {"cleared": 0}
    assert "Did you mean 'draw'" in wavegraph("clear-cache", "cached", "drow").err
