import io
import json
import sys
import warnings
from dataclasses import dataclass

import pytest

from tests.client.conftest import client, gate, live  # noqa: F401
from wavegraph.cli import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def wavegraph(live, monkeypatch, capsys, tmp_path):  # noqa: F811
    """Runs a command in this process, in an empty folder. With `typed`, stdin is a terminal."""
    for name, value in live.env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)

    def call(*arguments, stdin=b"", typed=None):
        monkeypatch.setattr(sys, "argv", ["wavegraph", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin if typed is None else typed.encode())))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: typed is not None)
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            main()
        return Done(ended.value.code, *capsys.readouterr())

    return call
