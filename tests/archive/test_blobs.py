"""An archived run's files, in a real store."""

import pytest

from tests.archive.rig import RETENTION, order
from wavegraph.blobs.stores import store_at
from wavegraph.coordinator.jobs.blobs import Collector
from wavegraph.store.blobs import GRACE_SECONDS, KEEP_SECONDS


@pytest.mark.parametrize("loss", ["none", "emptied", "back to a backup"])
def test_an_archived_run_keeps_its_blob_whatever_redis_loses(rig, tmp_path, monkeypatch, loss):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", store := str(tmp_path / "blobs"))
    collector = Collector(rig.database, store_at(store), rig.archived)

    def wait(seconds):
        for step in (0, seconds, GRACE_SECONDS):
            rig.archive(step)
            collector.collect()

    rig.end(order())
    rig.archive()
    blob = rig.client.put(b"bytes")
    backup = [key for key in rig.redis.keys(rig.key("*")) if rig.redis.copy(key, f"backup {key}")]
    rig.end(order(), {"file": blob}, run_id="kept")
    rig.archive()
    if loss != "none":
        rig.empty_redis()
    for key in backup:
        rig.redis.rename(f"backup {key}", key) if loss == "back to a backup" else rig.redis.delete(f"backup {key}")

    wait(2 * KEEP_SECONDS)
    assert rig.client.open(blob).read() == b"bytes"
    wait(RETENTION)
    assert [*(tmp_path / "blobs").iterdir()] == []
