"""Our connections send a command as redis-py's do."""

import pytest
from redis import DataError


@pytest.mark.parametrize(
    ("value", "stored"), [("né", "né"), (b"raw", "raw"), (2**70, str(2**70)), (0.1, "0.1"), ("half \ud800", "half ?")]
)
def test_an_argument_is_encoded(rig, value, stored):
    rig.database.command("SET", rig.key("value"), value)

    assert rig.database.command("GET", rig.key("value")) == stored


@pytest.mark.parametrize("value", [None, True, ["list"]])
def test_an_argument_that_redis_has_no_type_for_is_refused(rig, value):
    with pytest.raises(DataError):
        rig.database.command("SET", rig.key("value"), value)
