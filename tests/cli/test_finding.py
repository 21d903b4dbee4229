from uuid import uuid4

from tests.support.waiting import PATIENCE
from wavegraph.store import finding


def test_runs_are_labelled_listed_counted_and_grouped(wavegraph, client, monkeypatch):
    label = f"mark=a={uuid4()}"
    run_id = wavegraph("submit", "inverse", "--input", '{"items": [0]}', "--label", label).out.strip()
    client.get(run_id).result(PATIENCE)
    for _ in range(3):
        client.submit("double", {"n": 1})
    monkeypatch.setattr(finding, "EXAMINED_FOR_A_PAGE", 1)

    group, *cells = wavegraph("failures", "--label", label).out.splitlines()[1].split()

    assert cells[:4] == ["1", "inverse", "invert", "ZeroDivisionError"] and run_id in cells
    assert wavegraph("count", "--label", label, "--failure", group, "--since", "5m").out == "1\n"
    assert wavegraph("count", "--label", label, "--until", "2026-01-01T00:00Z", "--json").json == {"count": 0}
    assert run_id in wavegraph("runs", "--search", run_id[2:], "--limit", 1).out
    assert label in wavegraph("status", run_id).out


def test_a_bad_filter_is_refused(wavegraph):
    for arguments, message in {
        ("--label", "customer"): "NAME=VALUE",
        ("--label", "a=1", "--label", "a=2"): "two values",
        ("--since", "yesterday"): "--since must be a time",
    }.items():
        done = wavegraph("count", *arguments)
        assert done.code == 2 and message in done.err


def test_the_overview_counts_and_questions_are_filtered(wavegraph, client):
    mark = str(uuid4())
    runs = [client.submit("approval", {"title": "it"}, labels={"mark": each}) for each in (mark, "other", mark)]
    for run in runs:
        run.result(PATIENCE)

    ours = ("questions", "--label", f"mark={mark}", "--json")
    first = wavegraph(*ours, "--graph", "approval", "--limit", 1).json
    second = wavegraph(*ours, "--cursor", first["cursor"]).json
    assert [each["run_id"] for each in first["questions"] + second["questions"]] == [runs[0].id, runs[2].id]
    assert wavegraph(*ours, "--graph", "double").json["questions"] == []

    [row] = [line.split() for line in wavegraph("overview").out.splitlines() if line.startswith("approval ")]
    paused = client.runs("approval", "paused")
    assert (row[2], row[-1]) == (str(len(paused)), paused[-1].id)
    for run in runs:
        run.delete(force=True)
