"""Commands and the trace print in a locale that cannot encode the text."""

import io
import json
import sys

import pytest
from typer.main import get_command

from tests.client.helpers import at_rest
from tests.support.waiting import PATIENCE
from wavegraph import START, Graph
from wavegraph.cli import main
from wavegraph.cli.app import app
from wavegraph.observe.console import ConsoleTrace

TEXT = "café 字 🌊"
ESCAPED = r"caf\xe9 \u5b57 \U0001f30a"
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}


@pytest.fixture
def printed(live, monkeypatch):
    """Runs a command in this process, with a strict stdout in that encoding, and gives the bytes."""
    for name, value in live.env.items():
        monkeypatch.setenv(name, str(value))

    def call(*arguments, encoding="ascii"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("warnings.showwarning", None)  # so that it is put back
            patch.setattr(sys, "argv", ["wavegraph", *arguments])
            patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
            main()
        return stdout.buffer.getvalue()

    return call


def test_in_the_c_locale_text_goes_in_and_comes_out_whole(live, client):
    done = live.command("submit", "typed", "--input", f'{{"topic": "{TEXT}"}}', "--wait", **C_LOCALE)

    assert (done.returncode, json.loads(done.stdout)["topic"]) == (0, TEXT)
    assert "+= done in" in done.stderr

    run = at_rest(client, "survey", {"items": ["Where"]})
    assert live.command("answer", run.id, TEXT, **C_LOCALE).returncode == 0
    assert run.result(PATIENCE)["out"] == [TEXT]


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_json_stays_exact(printed, client, encoding):
    run = at_rest(client, "typed", {"topic": TEXT})

    assert json.loads(printed("status", run.id, "--json", encoding=encoding))["result"]["topic"] == TEXT


def test_text_for_people_has_escapes(printed, client):
    run = at_rest(client, "approval", {"title": TEXT}, run_id=TEXT)

    for command in ("status", "watch", "explain"):
        assert ESCAPED in printed(command, run.id).decode(), command
    assert ESCAPED in printed("runs", "--graph", "approval").decode()
    run.cancel()


def test_a_plan_and_every_help_print(printed, tmp_path):
    (drawing := tmp_path / "drawing.txt").write_text("START -> café -> END", encoding="utf-8")

    assert rb"caf\xe9" in printed("plan", str(drawing))
    for command in get_command(app).commands:
        assert printed(command, "--help").startswith(b"Usage:"), command


@pytest.mark.parametrize(("encoding", "name"), [("ascii", ESCAPED), ("cp1252", r"café \u5b57 \U0001f30a")])
def test_the_trace_draws_in_ascii_for_a_file_that_is_not_unicode(encoding, name):
    graph = Graph(TEXT).map("each", lambda item, state: 1 / item, over="items", key="out").edge(START, "each")
    file = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)

    graph.run({"items": [1, 0]}, plugins=[ConsoleTrace(file)])

    text = file.buffer.getvalue().decode(encoding)
    assert text.startswith(f"+= {name} - run ")
    assert "x each[1]: ZeroDivisionError" in text
    assert "\\u2" not in text
