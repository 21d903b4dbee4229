"""`SIMULATION_SEEDS=0-9999 pytest tests/simulation -k survive` runs more seeds than CI does."""

import pytest

from tests.simulation.fleet import ODDS, Fleet
from tests.simulation.world import CHOSEN_SEEDS, simulate

SEEDS = CHOSEN_SEEDS or range(150)
MUST_HAPPEN = {"compare a result": 100} | dict.fromkeys(
    [
        *ODDS,
        "repeat a write on the new primary",
        "cancel a run",
        "store a value in segments",
        "delete a run",
        "resume a backlog",
        "reach a deadline",
        "compare a result after a timeout",
        "leave a run to a newer coordinator",
        "leave a task to a newer worker",
        "keep an unknown field",
        "erase an unknown field",
    ],
    5,
)


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_survive_every_fault(redis_server, tmp_path, happened, monkeypatch, seed):
    if seed % 3 == 0:  # The graphs are small, so only a budget as small as this is ever used up.
        monkeypatch.setattr(Fleet, "budget", Fleet.budget._replace(facts=5, work=1))

    happened.update(simulate(redis_server.url, seed, tmp_path).fleet.happened)
