import pytest

from tests.protocol.conftest import own_rig, rig  # noqa: F401
from wavegraph.values import encryption


@pytest.fixture
def use_keys(monkeypatch):
    """Gives the test's process that list of keys, and returns the id of the first."""

    def use(*keys):
        monkeypatch.setenv(encryption.VARIABLE, ",".join(keys))
        return encryption.current_key_id()

    return use
