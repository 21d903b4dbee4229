"""A file of its own, so that pytest-xdist can run these seeds beside those of `test_faults.py`."""

import pytest

from tests.simulation.deploys import DeployingWorld
from tests.simulation.world import CHOSEN_SEEDS, simulate

SEEDS = CHOSEN_SEEDS or range(150, 200)
MUST_HAPPEN = {"compare a result": 30, "move a run": 10, "move a run on request": 2}


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_survive_deploys_among_the_faults(redis_server, tmp_path, happened, seed):
    happened.update(simulate(redis_server.url, seed, tmp_path, kind=DeployingWorld).fleet.happened)
