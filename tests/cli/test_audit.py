from tests.support.waiting import PATIENCE


def test_commands_record_who_and_why(wavegraph, client, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ana")
    run = client.submit("approval", {"title": "it"})
    run.result(PATIENCE)

    wavegraph("cancel", run.id, "--reason", "ordered \x1b[31mtwice", "--wait")
    wavegraph("retry", run.id, "--by", "ben", "--wait")
    wavegraph("signal", "paid", "--run", run.id, "--reason", "by hand", "--wait")
    wavegraph("answer", run.id, "yes", "--reason", "checked", "--wait")
    fork = wavegraph("fork", run.id, 0, "--reason", "what if").out.strip()

    assert [line.partition("→ ")[2] for line in wavegraph("watch", run.id).out.splitlines() if "→ " in line[:6]] == [
        r"cancel by ana: ordered \x1b[31mtwice",
        "retry by ben",
        "signal paid by ana: by hand",
        "signal paid, from ana",
        "answer by ana: checked",
    ]
    assert f"fork of {run.id} after wave 0 by ana: what if" in wavegraph("watch", fork).out

    wavegraph("delete", fork, "--force", "--reason", "a trial")

    [entry] = wavegraph("audit", "--run", fork, "--json").json["entries"]
    assert (entry["action"], entry["by"], entry["reason"]) == ("delete", "ana", "a trial")
    row = wavegraph("audit", "--action", "delete", "--graph", "approval", "--limit", 1).out.splitlines()[1]
    assert f'delete  approval  ana (stated)  a trial  run="{fork}"' in row
    assert "no action 'remove', only delete, " in wavegraph("audit", "--action", "remove").err
