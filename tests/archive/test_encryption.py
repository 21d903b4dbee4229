"""Archived runs stay encrypted, and count as uses of their keys."""

import zlib

import pytest

from tests.archive.rig import order
from tests.encryption.conftest import use_keys  # noqa: F401
from tests.encryption.keys import NEW, OLD
from tests.protocol.test_series import chat
from wavegraph import ArchiveUnavailable, Client
from wavegraph.archive import schema
from wavegraph.client import cluster_of
from wavegraph.client.keys import key_uses
from wavegraph.exceptions import DamagedRecord

MARKER = "marker-of-a-user"


def all_stored(rig):
    rows = [row for table in schema.metadata.tables for row in rig.query(f"SELECT * FROM {table}")]
    return repr([rows, [zlib.decompress(packed) for (packed,) in rig.query("SELECT packed FROM wavegraph_contents")]])


@pytest.mark.parametrize("key", ["", OLD])
def test_users_text_is_readable_in_the_archive_only_without_a_key(rig, use_keys, key):  # noqa: F811
    use_keys(key)
    failed = rig.end(order(), {"error": "value", "note": MARKER * 100}, run_id="failed")
    for _ in range(2):
        rig.submit(chat(), {"messages": [MARKER * 500]}, series="ana")
        rig.work()
    rig.archive()

    assert rig.in_redis() == [] != rig.query("SELECT * FROM wavegraph_carried")
    assert (MARKER in all_stored(rig)) == (not key)
    assert MARKER in rig.client.failures()[0].message
    failed.retry(private={"_mended": True})
    assert MARKER in rig.finish(failed)["charged"]


def test_an_old_key_is_needed_until_its_archived_runs_have_gone(rig, use_keys):  # noqa: F811
    def needs():
        return {use.id: use.needed_by for use in key_uses(cluster_of(rig.client))}[old]

    old = use_keys(OLD)
    run = rig.end(order(), {"error": "value"}, run_id="order-1")
    use_keys(NEW)
    rig.archive()
    assert rig.in_archive() == [], "a coordinator that lacks its key leaves it to another"

    use_keys(NEW, OLD)
    rig.archive()
    assert needs() == {"archived run": 1}
    assert rig.client.submit("order", {"error": "value"}, run_id="order-1")._uid == run._uid
    use_keys(NEW)
    with pytest.raises(DamagedRecord, match=f"needs the encryption key {old}"):
        rig.client.submit("order", {"error": "value"}, run_id="order-1")
    use_keys(NEW, OLD)
    with Client(rig.database.url, prefix=rig.database.endpoint.prefix) as client, pytest.raises(ArchiveUnavailable):
        key_uses(cluster_of(client))

    rig.archive(10**8)
    assert needs() == {}
