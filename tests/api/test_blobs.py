"""Uploads and downloads."""

import pytest

from tests.api.serving import app_on, bearer, problem
from wavegraph import START, Graph
from wavegraph.web.roles import ROLES

TOKENS = {role: {"token": role, "roles": {role: ["ours"]}} for role in ROLES}
PAGE = b"<h1>a page</h1>"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path))
    return tmp_path


def test_a_download_is_an_attachment_whatever_was_uploaded(rig):
    http = app_on(rig)

    blob = http.post("blobs", params={"name": 'a"\r\n/é.html'}, content=PAGE, headers={"content-type": "text/html"})
    response = http.get(f"blobs/{blob.json()['id']}")

    assert (blob.status_code, blob.json()["content_type"], response.content) == (201, "text/html", PAGE)
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A%2F%C3%A9.html"
    assert response.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in response.headers["content-security-policy"]


def test_roles_say_who_uploads_and_a_reader_gets_only_the_blobs_of_its_runs(rig):
    http = app_on(rig, token="all", tokens=TOKENS)
    ours, theirs = rig.client.put(b"ours"), rig.client.put(b"theirs")
    for name, blob in {"ours": ours, "theirs": theirs}.items():
        rig.submit(Graph(name).node("a").edge(START, "a"), {"file": blob}, run_id=name)

    uploads = {token: http.post("blobs", content=b"x", headers=bearer(token)).status_code for token in (*ROLES, "no")}
    paths = [f"runs/ours/blobs/{ours.id}", f"runs/ours/blobs/{theirs.id}", f"runs/theirs/blobs/{theirs.id}"]
    paths.append(f"blobs/{theirs.id}")

    assert uploads == {"read": 403, "submit": 201, "answer": 201, "signal": 403, "operate": 201, "no": 401}
    assert [http.get(path, headers=bearer("read")).status_code for path in paths] == [200, 404, 404, 403]
    assert [http.get(path, headers=bearer("all")).status_code for path in paths] == [200, 404, 200, 200]
    assert http.get(paths[0], headers=bearer("submit")).status_code == 403


def test_what_goes_wrong_is_a_problem_and_leaves_nothing(rig, folder, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_API_MAX_BODY_BYTES", "5")
    monkeypatch.setenv("WAVEGRAPH_API_MAX_BLOB_BYTES", "1000")
    http = app_on(rig)

    assert problem(http.post("blobs", content=b"x" * 1001)) == (413, "too_large")
    assert problem(http.post("blobs", content=iter([b"x" * 1000, b"x"]))) == (413, "too_large")
    assert problem(http.post("blobs", files={"file": b"x"})) == (415, "not_a_file")
    assert [*folder.iterdir()] == []
    blob = http.post("blobs", content=b"x" * 1000).json()
    (folder / blob["id"] / "data").write_bytes(b"y" * 1000)
    assert problem(http.get(f"blobs/{blob['id']}")) == (500, "damaged_blob")
    for unknown in ("blob_" + "0" * 32, "..%2F..%2Fetc"):
        assert problem(http.get(f"blobs/{unknown}")) == (404, "unknown_blob")
    monkeypatch.delenv("WAVEGRAPH_BLOBS")
    assert problem(app_on(rig).post("blobs", content=b"x")) == (501, "not_configured")
