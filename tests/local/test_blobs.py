"""Putting and opening blobs, in a folder and on a real S3 server."""

import asyncio
import io
import multiprocessing
import os
import random
import threading
import zipfile
from base64 import urlsafe_b64encode
from contextlib import nullcontext
from uuid import uuid4

import pytest
from pydantic import BaseModel

from tests.local.servers import BUCKET
from tests.support.waiting import PATIENCE
from wavegraph import (
    START,
    Blob,
    BlobStoreUnavailable,
    ConfigurationError,
    DamagedBlob,
    Graph,
    InvalidInput,
    LocalBlobs,
    UnknownBlob,
)
from wavegraph.blobs import layout
from wavegraph.blobs.layout import BLOCK_BYTES
from wavegraph.blobs.writing import Writer
from wavegraph.testing import crash_test, run_graph
from wavegraph.values import encryption

LARGE = random.Random(1).randbytes(4 * BLOCK_BYTES + 100)
OLD, NEW = (urlsafe_b64encode(bytes([each]) * 32).decode() for each in (1, 2))


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path, monkeypatch):
    if request.param == "s3":
        request.getfixturevalue("s3")
        assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:") and os.environ["AWS_SECRET_ACCESS_KEY"]
    location = f"s3://{BUCKET}/{uuid4().hex}" if request.param == "s3" else str(tmp_path / "blobs")
    monkeypatch.setenv("WAVEGRAPH_BLOBS", location)
    return LocalBlobs()


def read(blob):
    with LocalBlobs().open(blob) as file:
        return file.read()


def test_content_comes_back_whole_and_equal_bytes_have_one_digest(blobs, tmp_path):
    (tmp_path / "a.pdf").write_bytes(LARGE)

    first = blobs.put(tmp_path / "a.pdf")
    with blobs.open(first) as file:
        second = blobs.put(file)
    third = blobs.put(LARGE[start : start + 999_999] for start in range(0, len(LARGE), 999_999))

    assert (first.name, first.content_type, first.size) == ("a.pdf", "application/pdf", len(LARGE))
    assert read(first.id) == read(second.model_dump()) == read(third) == LARGE
    assert first.digest == second.digest == third.digest != blobs.put(b"other").digest
    assert [read(blobs.put(each)) for each in (b"", LARGE[:BLOCK_BYTES])] == [b"", LARGE[:BLOCK_BYTES]]


def test_a_library_that_seeks_can_read_a_blob(blobs):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("large", LARGE)
        writer.writestr("small", "text")

    with blobs.open(blobs.put(archive.getbuffer())) as file, zipfile.ZipFile(file) as reader:
        assert (reader.read("small"), reader.read("large")) == (b"text", LARGE)


@pytest.mark.parametrize("keys", ["", OLD])
def test_an_altered_or_missing_blob_gives_an_error_and_no_wrong_byte(blobs, monkeypatch, keys):
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", keys)
    blob, other, store = blobs.put(LARGE[: BLOCK_BYTES + 100]), blobs.put(b"other"), blobs.store
    path = layout.data_path(blob.id, encryption.current_key_id())
    stored = store.get(path)

    for damaged in (stored[:-1] + bytes([stored[-1] ^ 1]), stored[:-1], stored[:10]):
        store.put(path, damaged)
        with blobs.open(blob) as file, pytest.raises(DamagedBlob, match=f"{blob.id} was altered"):
            file.seek(BLOCK_BYTES)
            file.read(1)
    store.delete([path])
    with pytest.raises(UnknownBlob, match=f"{blob.id} is not in the store"):
        read(blob)
    for manifest in (b"\xff", b"2 {}", store.get(layout.manifest_path(other.id))):
        store.put(layout.manifest_path(blob.id), manifest)
        for reference in (blob, blob.id):
            with pytest.raises(DamagedBlob):
                blobs.open(reference)
    with pytest.raises(DamagedBlob, match="another size or digest"):
        blobs.open(other.model_copy(update={"digest": blob.digest}))
    blobs.delete(other)
    with pytest.raises(UnknownBlob):
        blobs.open(other)


@pytest.mark.parametrize("size", [0, 5, 11])
def test_a_manifest_with_another_size_gives_an_error_and_no_shorter_file(blobs, size):
    blob = blobs.put(b"0123456789")
    path = layout.manifest_path(blob.id)
    blobs.store.put(path, blobs.store.get(path).replace(b'"size":10', b'"size":%d' % size))

    with pytest.raises(DamagedBlob), blobs.open(blob.id) as file:
        file.read()


def test_a_put_that_fails_halfway_leaves_nothing(blobs):
    def chunks():
        yield LARGE
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        blobs.put(chunks())

    assert [*blobs.store.paths()] == []


def test_blobs_are_unreadable_with_keys_and_open_after_a_rotation(blobs, monkeypatch):
    def put(keys):
        monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", keys)
        return blobs.put(b"marker" * 9, name="marker.txt"), encryption.current_key_id()

    (plain, _), (old, old_id), (new, new_id) = put(""), put(OLD), put(f"{NEW},{OLD}")

    readable = {path.partition("/")[0] for path in blobs.store.paths() if b"marker" in blobs.store.get(path)}
    assert readable == {plain.id}
    assert [read(each) for each in (plain, old, new)] == [b"marker" * 9] * 3
    assert [blobs.open(each).key_id for each in (plain, old, new)] == [None, old_id, new_id]
    assert layout.count_by_key(blobs.store) == {"": 1, old_id: 1, new_id: 1}
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", NEW)
    with pytest.raises(encryption.MissingKey, match=f"{old.id} needs the encryption key {old_id}"):
        blobs.open(old)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_the_bucket_that_its_parent_has_used_and_does_not_hang(blobs):
    blob = blobs.put(b"x")

    def use():
        is_bucket = os.environ["WAVEGRAPH_BLOBS"].startswith("s3:")
        with pytest.raises(ConfigurationError, match="was forked") if is_bucket else nullcontext():
            assert read(blob) == b"x"

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(PATIENCE)
    child.kill()

    assert child.exitcode == 0


def test_a_store_that_cannot_be_used_says_so(s3, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path / "file"))
    with pytest.raises(BlobStoreUnavailable, match="file: Not a directory"):
        LocalBlobs().put(b"x")
    monkeypatch.setenv("WAVEGRAPH_BLOBS", f"s3://{BUCKET}/{uuid4().hex}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a wrong one")
    for use in (lambda: LocalBlobs().put(b"x"), lambda: read("blob_" + "0" * 32)):
        with pytest.raises(BlobStoreUnavailable, match="403"):
            use()
    for location in ("ftp://bucket", "s3://", "s3:/bucket", "s3//bucket", "s3://key:secret@bucket"):
        monkeypatch.setenv("WAVEGRAPH_BLOBS", location)
        with pytest.raises(ConfigurationError, match="WAVEGRAPH_BLOBS must be"):
            LocalBlobs().put(b"x")


def test_a_made_up_blob_names_no_path():
    real = LocalBlobs().put(b"x")

    for path in ("../secret", "/etc", f"{real.id}/..", f"{real.id}\n"):
        for made_up in (path, real.model_dump() | {"id": path}, real.model_copy(update={"id": path})):
            with pytest.raises(InvalidInput):
                LocalBlobs().open(made_up)


class Papers(BaseModel):
    source: Blob
    copies: list[Blob] = []


async def shout(state: Papers, ctx):
    async with ctx.aopen(state.source) as file:
        return {"copies": [await ctx.aput((chunk.upper() async for chunk in file), name="loud.txt")]}


papers = Graph("papers", state=Papers).node("shout", shout).edge(START, "shout")


def test_an_async_node_puts_and_opens_off_its_loop_with_no_store_set(monkeypatch):
    source, write, on_loop = LocalBlobs().put(b"quiet"), Writer.write, []
    monkeypatch.setattr(Writer, "write", lambda *given: on_loop.append(asyncio._get_running_loop()) or write(*given))

    for result in (papers.run(Papers(source=source)), run_graph(papers, {"source": source})):
        [copy] = result["copies"]
        assert (read(copy), copy["content_type"]) == (b"QUIET", "text/plain")
    assert on_loop == [None, None]
    crash_test(papers, {"source": source})


def test_a_file_is_put_from_where_it_stands_unless_that_is_its_end():
    file = io.BytesIO()
    assert LocalBlobs().put(file).size == 0

    file.write(b"report")
    with pytest.raises(InvalidInput, match=r"Call seek\(0\)"):
        LocalBlobs().put(file)

    file.seek(2)
    assert read(LocalBlobs().put(file)) == b"port"


def test_a_checkpoint_file_needs_a_store_that_lasts(tmp_path):
    graph = Graph("g").node("put", lambda state, ctx: {"file": ctx.put(b"x")}).edge(START, "put")

    assert "Set WAVEGRAPH_BLOBS" in graph.run(checkpoint=tmp_path / "run.json")["errors"]["put"]


def test_a_node_that_timed_out_stops_putting(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path))
    ended = threading.Event()

    def endless(state, ctx):
        try:
            ctx.put(iter(lambda: b"x", None))
        finally:
            ended.set()

    assert Graph("g").node("put", endless, timeout=0.05).edge(START, "put").run()["_status"] == "failed"
    assert ended.wait(PATIENCE) and [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("value", [b"raw", io.BytesIO(), "x" * 2**24], ids=["bytes", "file", "large"])
def test_the_refusal_of_a_value_points_to_put(value):
    assert "ctx.put" in Graph("g").node("a", lambda state: {"v": value}).edge(START, "a").run()["errors"]["a"]
