"""Each mistake gets one line that says what is wrong, and nothing is stored."""

import codecs
import shlex
import socket

import pytest

from tests.client.helpers import at_rest
from tests.support.processes import free_port

ON_A_RUN = ["status", "watch", "explain", "cancel", "retry", "answer", "history", "export"]


def refused(done, words, code=2):
    assert (done.code, done.out) == (code, "")
    [line] = done.err.splitlines()
    assert line.startswith("error: ")
    assert words in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("submit doubel", "no worker has published a graph named 'doubel'. Did you mean 'double'?"),
        ("submit ''", "a graph's name must be a string that is not empty"),
        ("submit double --input \"{'n': 1}\"", "the input is not JSON: Expecting property name"),
        ("submit double --input in.json", "For a file, write @in.json"),
        ("submit double --input @in.json", "cannot read the input from in.json: No such file or directory"),
        ("submit double --input @.", "Is a directory"),
        ("submit double --input @~nobody-at-all/in.json", "cannot read the input"),
        ("submit double --input -", "the input on stdin is not JSON"),
        ("submit double --input [1]", "must be a JSON object"),
        ("""submit double --input '{"n": NaN}'""", "n is the float nan"),
        ("""submit double --input '{"n": 1, "n": 2}'""", "the key 'n' is given twice"),
        ("""submit double --input '{"errors": [1]}'""", "has the key 'errors'"),
        pytest.param(f"submit double --input {'[' * 100_000}", "the input is not JSON", id="deep"),
        ("submit typed", "'topic' is a required property"),
        ("""submit typed --input '{"topic": 3}'""", "topic: 3 is not of type 'string'"),
        pytest.param(f"submit double --id {'x' * 201}", "WAVEGRAPH_MAX_ID_LENGTH", id="long id"),
        ("submit double --id \udcff", "is not valid Unicode"),
        ("submit double --deadline 0", "deadline must be a positive number"),
        ("runs --graph tpyed", "Did you mean 'typed'?"),
        ("runs --status faild", "Did you mean 'failed'?"),
        ("runs --limit 0", "limit must be from 1 to 1,000"),
        ("questions --cursor x", "is not the cursor of an earlier page"),
        *((f"{command} order-71", "there is no run 'order-71'. Did you mean 'order-17'?") for command in ON_A_RUN),
        ("watch order-17 --after -1", "after must be the seq of an event"),
        ("history order-17 --wave 9", "has no wave 9. Choose from 0, its input, to 1."),
        ("fork order-17 1 --patch 3", "--patch must be a JSON object"),
        ("""retry order-17 --private '{"key": 1}'""", "keys that start with '_'"),
        ("answer order-17 yes --question nope", "has asked no question 'nope'"),
        ("export order-17 out.json --to file:out", "not both"),
        ("export order-17 .", "cannot read the checkpoint"),
        ("export order-17 --to carrier-pigeon:", "redis:"),
        ("runs --prefix 'a b'", "WAVEGRAPH_PREFIX"),
    ],
)
def test_a_mistake(wavegraph, client, arguments, words):
    at_rest(client, "double", {"n": 1}, run_id="order-17")
    newest = client.runs(limit=1)

    refused(wavegraph(*shlex.split(arguments)), words)

    assert client.runs(limit=1) == newest


@pytest.mark.parametrize(
    ("url", "words", "code"),
    [
        ("redis://:hunter2@127.0.0.1:{closed}/0", "cannot be reached", 4),
        ("redis://127.0.0.1:{closed}/0?password=hunter2", "cannot be reached", 4),
        ("redis://nobody:hunter2@127.0.0.1:{open}/0", "did not accept the URL's user and password", 4),
        ("redis://:hunter2/x@127.0.0.1:{open}/0", "is malformed", 2),
        ("http://:hunter2@127.0.0.1:{open}", "is malformed", 2),
    ],
)
def test_a_bad_url_never_shows_its_password(wavegraph, redis_server, url, words, code):
    done = wavegraph("submit", "double", "--url", url.format(closed=free_port(), open=redis_server.port))

    refused(done, words, code)
    assert "hunter2" not in done.err


def test_no_url_says_how_to_get_one(wavegraph, monkeypatch):
    monkeypatch.delenv("WAVEGRAPH_URL")

    refused(wavegraph("runs"), "`wavegraph dev MODULE`")


@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_a_file_from_a_windows_editor_reads_like_any_other(wavegraph, tmp_path, mark, encoding):
    saved = mark + '{\r\n  "n": "marée "\r\n}\r\n'.encode(encoding)
    (tmp_path / "in.json").write_bytes(saved)

    assert wavegraph("submit", "double", "--input", "@in.json", "--wait").json["n"] == "marée marée "
    assert wavegraph("submit", "double", "--input", "-", "--wait", stdin=saved).json["n"] == "marée marée "


def test_a_legacy_code_page_is_refused_not_guessed(wavegraph):
    refused(wavegraph("submit", "double", "--input", "-", stdin='{"n": "é"}'.encode("cp1252")), "Save it as UTF-8")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("WAVEGRAPH_ENCRYPTION_KEYS", "cut-short"),
        ("WAVEGRAPH_BLOBS", "s3:/bucket"),
        ("WAVEGRAPH_ARCHIVE", "sqlite://archive.db"),
    ],
)
def test_the_server_refuses_a_malformed_setting_before_it_listens(wavegraph, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused(wavegraph("serve", "--port", taken.getsockname()[1]), variable)
