"""Files from a shell. tests/manual passes one through a worker."""

import json

import pytest

from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path / "blobs"))
    return tmp_path / "blobs"


def test_a_download_is_whole_or_leaves_the_file_as_it_was(wavegraph, store, tmp_path):
    blob = wavegraph("upload", "-", "--name", "a.txt", stdin=b"piped").json

    assert wavegraph("blob", blob["id"]).json == blob | {"key_id": None, "content_type": "text/plain"}
    assert wavegraph("download", blob["id"]).out == "piped"
    assert wavegraph("download", json.dumps(blob), "-o", "saved").code == 0
    (store / blob["id"] / "data").write_text("other")
    assert "was altered" in wavegraph("download", blob["id"], "-o", "saved").err
    assert (tmp_path / "saved").read_text() == "piped" and [*tmp_path.glob(".*")] == []


def test_a_wrong_file_option_is_refused(wavegraph):
    for option, cause in {"a.txt": "takes KEY=PATH", "n=a.txt": "given twice", "k=absent": "No such file"}.items():
        assert cause in wavegraph("submit", "double", "--input", '{"n": 1}', "--file", option).err


def test_doctor_tries_the_store_and_names_the_processes_that_lack_one(wavegraph, store):
    assert "can be written, read" in (text := wavegraph("doctor").out) and "Without a blob store" in text
    store.rmdir()
    store.touch()

    assert "cannot use the blob store" in wavegraph("doctor").out


def test_a_coordinator_deletes_an_upload_whose_day_is_over(cluster, store, redis_server):
    old, new = cluster.client.put(b"old"), cluster.client.put(b"new")
    redis_server.client.zadd(f"{cluster.prefix}:blobs:due", {old.id: 0})

    cluster.coordinator(wait=False, WAVEGRAPH_BLOBS=str(store))

    wait_for(lambda: [path.name for path in store.iterdir()] == [new.id], "the older upload to go")
