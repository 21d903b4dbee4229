"""Among all the faults, the runs of a series go in order and one at a time, and what they carry is exact."""

import pytest

from tests.simulation.series import SeriesWorld
from tests.simulation.world import CHOSEN_SEEDS, Broken, simulate

SEEDS = CHOSEN_SEEDS or range(4)
MUST_HAPPEN = {"compare a turn": 10} | dict.fromkeys(
    [
        *(f"{how} in a busy series" for how in ("queue", "reject", "replace")),
        "fork into a series",
        "retry the latest run",
    ],
    1,
)
BUGS = {
    "a turn for the last in line": (
        ("keys.series_queue(series), 0, 0, 'WITHSCORES'", "keys.series_queue(series), -1, -1, 'WITHSCORES'"),
        "out of turn",
    ),
    "a turn that brings nothing": (("(carried or '{}')", "'{}'"), "wrong carried state"),
}


@pytest.fixture(autouse=True)
def _small_stores(monkeypatch):
    monkeypatch.setattr("wavegraph.store.carried._SPARE_BYTES", 0)  # so that series start new stores


@pytest.mark.parametrize("seed", SEEDS)
def test_series_survive_every_fault(redis_server, tmp_path, happened, seed):
    happened.update(simulate(redis_server.url, seed, tmp_path, kind=SeriesWorld).fleet.happened)


@pytest.mark.parametrize(("edit", "finding"), BUGS.values(), ids=BUGS)
def test_the_audit_finds_a_planted_bug(redis_server, tmp_path, edit, finding):
    with pytest.raises(Broken, match=rf"^seed \d+: .*{finding}"):
        for seed in range(20):
            simulate(redis_server.url, seed, tmp_path, [edit], kind=SeriesWorld)
