from contextlib import closing

import pytest

from tests.protocol.rig import Rig
from tests.support.redis_server import RedisServer


@pytest.fixture
def rig(redis_server):
    rig = Rig(redis_server.url)
    with closing(rig.database):
        yield rig


@pytest.fixture
def own_rig(tmp_path):
    """On a Redis that the test may fill or roll back."""
    with RedisServer(tmp_path) as server:
        yield Rig(server.url)
