from tests.support.waiting import PATIENCE, wait_for


def test_a_graph_is_paused_listed_and_resumed(wavegraph, client):
    try:
        done = wavegraph("pause", "approval", "--by", "ana", "--reason", "the bank is away")
        assert "by ana: the bank is away\nDeadlines run on, and it has " in done.err
        run = client.submit("approval", {"title": "it"})
        wait_for(lambda: wavegraph("paused", "--json").json["paused"][0]["backlog"], "a backlog")
        assert wavegraph("paused").out.splitlines()[1].endswith("ana  the bank is away")
        assert "`wavegraph resume approval`" in wavegraph("explain", run.id).out
    finally:
        assert wavegraph("resume", "approval", "--json").json == {"resumed": True}

    assert run.result(PATIENCE)["_status"] == "paused"
    assert wavegraph("resume", "approval").err == "'approval' was not paused\n"
    run.delete(force=True)
