"""When only a router had failed, a fork runs it again on what it saw the first time, and the patch."""

import pytest

from tests.client.graphs import forked_router
from tests.support.waiting import PATIENCE


@pytest.fixture
def source(client):
    run = client.submit("forked_router", {"shared": "old", "log": ["input"]})
    assert "['input', 'pick'] long old {}" in run.result(PATIENCE)["errors"]["pick"]
    return run


@pytest.mark.parametrize("wave", [1, 2])
def test_it_sees_what_it_saw_before_even_once_the_source_is_gone(source, wave):
    expected = source.result()
    fork = source.fork(wave)
    fork.result(PATIENCE)
    source.delete()

    for run in (fork, fork.fork(wave)):
        result = run.result(PATIENCE)
        assert (result["errors"], result["log"]) == (expected["errors"], ["input", "pick", "beside"])


def test_a_patch_goes_over_its_snapshot_and_its_own_keys(source):
    fork = source.fork(1, {"own": "mine", "shared": "patched", "log": ["patched"]})

    assert "['patched'] mine patched" in fork.result(PATIENCE)["errors"]["pick"]


def test_once_mended_it_routes_without_its_siblings_keys(source, tmp_path):
    assert source.fork(2, {"mended": True}).result(PATIENCE)["_waves"][-1] == ["blind"]

    fork = source.fork(2)
    errors = fork.result(PATIENCE)["errors"]
    (tmp_path / "run.json").write_text(fork.export())
    assert forked_router.run(checkpoint=tmp_path / "run.json")["errors"] == errors
