from contextlib import closing

import pytest

from tests.deploys.rollout import Rollout


@pytest.fixture
def rig(redis_server):
    rig = Rollout(redis_server.url)
    with closing(rig.database):
        yield rig
