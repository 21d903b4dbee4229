import pytest

from tests.stored.samples import FOLDER, VALUE, restore
from tests.support.waiting import PATIENCE
from wavegraph.model.formats import BASE_FORMAT


@pytest.mark.parametrize("number", range(1, BASE_FORMAT + 1))
def test_what_a_cluster_stored_in_any_released_format_opens_and_goes_on(number, cluster, redis_server):
    restore(FOLDER / f"format-{number}.json", redis_server.client, cluster.prefix)
    runs = {each.id: cluster.client.get(each.id) for each in cluster.client.runs()}
    assert {name: run.status() for name, run in runs.items()} == {
        status: status for status in ("done", "failed", "paused", "running")
    }

    settings = {"WAVEGRAPH_LEASE_SECONDS": 3, "WAVEGRAPH_RETENTION_SECONDS": 10**10}
    cluster.worker("tests.stored.samples", GENERATION="new")
    cluster.coordinator(**settings)
    runs["failed"].retry()
    runs["paused"].answer(runs["paused"].interrupts()[0].id, True)

    for name, run in runs.items():
        result = run.result(PATIENCE)
        assert (result["_status"], result["value"], result["first"], result["receipt"]) == ("done", VALUE, "old", "old")
        assert result["last"] == ["old" if name == "done" else "new"]
        assert [event.seq for event in run.events()] == list(range(1, run.summary().seq + 1))
        assert run.state(1)["value"] == VALUE
