"""What scripts read inside stored texts still reaches them when those are encrypted."""

import pytest

from tests.encryption.keys import NEW
from tests.protocol.rig import parallel
from tests.protocol.test_pauses import (  # noqa: F401 - they run here again, with a key
    test_a_node_that_lost_its_worker_spends_neither_its_timeout_nor_more_starts,
    test_a_subgraphs_timeout_leaves_out_the_pauses,
)
from tests.protocol.test_schedules import site, test_a_deploy_wins_over_old_workers_until_it_is_rolled_back  # noqa: F401


@pytest.fixture(autouse=True)
def _with_a_key(use_keys):
    use_keys(NEW)


def test_a_claim_brings_the_patches_of_its_task(rig):
    _, send = rig.start(parallel("a"), {"key": 1})

    assert [text[:4] for text in rig.claim(send).claim.preloaded.rows.values()] == ["enc:"]
