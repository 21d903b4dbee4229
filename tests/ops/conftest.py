import shutil
import subprocess

import pytest

from tests.protocol.conftest import rig  # noqa: F401
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, from Debian's package prometheus")

    def run(*arguments, stdin=""):
        done = subprocess.run(
            ["promtool", *arguments], input=stdin, capture_output=True, text=True, cwd=ROOT, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run
