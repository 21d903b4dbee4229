import json

from tests.api.serving import SECRET
from wavegraph.cli import streams
from wavegraph.cli.output import show_json
from wavegraph.client.stream_tokens import Signer


def test_token_mints_what_its_flags_name(wavegraph, client, monkeypatch):
    run = client.submit("pair")
    assert "WAVEGRAPH_STREAM_SECRETS" in wavegraph("token", "--run", run.id).err
    monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", SECRET)

    done = wavegraph("token", "--run", run.id, "--answer", "age", "--data", "tool_call", "--cancel", "--user", "42")

    grant = Signer.read().verify(done.out.strip())
    assert (grant.nodes, grant.answer, grant.data, grant.cancel, grant.user) == (
        None,
        ["age"],
        ["tool_call"],
        True,
        "42",
    )
    run.delete(force=True)


def test_watch_filters_by_type_and_node(wavegraph, client):
    done = wavegraph("watch", client.submit("maze").id, "--type", "node_end", "--node", "a", "--node", "c")

    assert [(event["type"], event["node"]) for event in map(json.loads, done.out.splitlines())] == [
        ("node_end", "a"),
        ("node_end", "c"),
    ]


def test_follow_prints_a_series_until_it_is_deleted(wavegraph, client, monkeypatch):
    for n in (1, 2):
        client.submit("double", {"n": n}, series="followed")

    def show_and_delete(value, indent):
        show_json(value, indent=indent)
        if value["state"] == {"n": 4}:
            client.series("followed").delete()

    monkeypatch.setattr(streams, "show_json", show_and_delete)
    lines = [json.loads(line) for line in wavegraph("follow", "followed", "--type", "graph_end").out.splitlines()]

    assert [line["state"]["n"] for line in lines] == [2, 4]
    assert all(line["cursor"].endswith(f"-{line['seq']}") for line in lines)
