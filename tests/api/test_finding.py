from uuid import uuid4

import pytest

from tests.api.serving import problem, rest


def test_runs_are_labelled_listed_counted_and_grouped(http):
    mark = f"a=b &{uuid4()}"
    for number, graph in enumerate(["inverse", "inverse", "approval"]):
        body = {"graph": graph, "input": {"items": [0], "title": ""}, "labels": {"mark": mark, "n": number}}
        run = rest(http, http.post("runs", json=body).headers["location"].removeprefix("/v1/"))
    ours = {"label": f"mark={mark}"}

    [group] = http.get("failures", params=ours).json()["items"]

    assert run["labels"] == {"mark": mark, "n": "2"}
    assert (group["graph"], group["node"], group["error"], group["count"]) == (
        "inverse",
        "invert",
        "ZeroDivisionError",
        2,
    )
    for filters, count in [
        ({}, 3),
        ({"failure": group["id"]}, 2),
        ({"label": [ours["label"], "n=1"]}, 1),
        ({"search": f"{run['id'][3:20]} "}, 1),
        ({"since": run["created"]}, 1),
        ({"until": "1h"}, 0),
    ]:
        assert http.get("count", params=ours | filters).json() == {"count": count}
        assert len(http.get("runs", params=ours | filters).json()["items"]) == count
    other = http.post("runs", json={"graph": "double", "labels": {"vip": True, "share": 0.5}})
    assert other.json()["labels"] == {"vip": "true", "share": "0.5"}
    assert problem(http.post("runs", json=body | {"id": run["id"], "labels": {"n": 3}})) == (409, "run_conflict")


@pytest.mark.parametrize(
    ("name", "value"), [("label", "a"), ("labels", "a=b"), ("since", "2026-01-01T00:00"), ("failure", "ValueError")]
)
def test_a_bad_filter_is_named(http, name, value):
    assert problem(http.get("count", params={name: value})) == (422, "invalid_input", name)
