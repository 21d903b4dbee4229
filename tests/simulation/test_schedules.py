"""Each time of a schedule fires exactly once, among all the faults."""

import pytest

from tests.simulation.schedules import ScheduleWorld
from tests.simulation.world import CHOSEN_SEEDS, Broken, simulate

SEEDS = CHOSEN_SEEDS or range(3)
MUST_HAPPEN = dict.fromkeys(
    ["fail over", "kill a process", "delete a fired run", "backfill a time", "skip a time", "miss a time"], 1
)


@pytest.mark.parametrize("seed", SEEDS)
def test_schedules_survive_every_fault(redis_server, tmp_path, happened, seed):
    happened.update(simulate(redis_server.url, seed, tmp_path, kind=ScheduleWorld).fleet.happened)


def test_the_audit_finds_a_schedule_that_forgets_what_it_has_fired(redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr("wavegraph.engine.schedules._take", lambda row, period: None)

    with pytest.raises(Broken, match=r"a time fired twice|a backfill added"):
        simulate(redis_server.url, 0, tmp_path, kind=ScheduleWorld)
