"""The package, installed far from the checkout and without its extras."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.embedded.commands import to_its_end
from tests.support.processes import ROOT, clean_environment

UV = Path(sys.executable).with_name("uv")
PATIENCE = 300  # it may have to download every dependency

pytestmark = pytest.mark.timeout(2 * PATIENCE)


def succeed(*command, cwd):
    env = {name: value for name, value in clean_environment().items() if not name.startswith(("PYTHONPATH", "GIT_DIR"))}
    done = to_its_end(command, PATIENCE, cwd=cwd, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    """Just what the Dockerfile copies, which shows that to be enough for a build."""
    folder = tmp_path / "source"
    folder.mkdir()
    copies = [line.split() for line in (ROOT / "ops/Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    for name in (name for copy in copies for name in copy[1:-1]):
        assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    shutil.copy(ROOT / ".gitignore", folder)
    return folder


def install(requirement, source, folder):
    """Returns the command. The source is gone by then."""
    succeed(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    options = ("--python", "venv", "--constraint", source / "constraints.txt")
    succeed(UV, "pip", "install", *options, requirement, cwd=folder)
    shutil.rmtree(source)
    return folder / "venv/bin/wavegraph"


def test_the_demo_runs_from_a_wheel(source, tmp_path):
    succeed(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=source)
    command = install(*tmp_path.glob("*.whl"), source, tmp_path)

    done = succeed(command, "demo", cwd=tmp_path)

    assert "--revise--> shortlist" in done.stderr
    assert "asyncio/base_events.py" in done.stdout
    assert done.stdout.endswith("no visit ran twice.\n")


def test_a_graph_runs_from_a_git_url(source, tmp_path):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--message", "All of it"]):
        succeed("git", *arguments, cwd=source)
    command = install(f"wavegraph @ git+{source.as_uri()}", source, tmp_path)
    shutil.copy(ROOT / "ops/graphs/words.py", tmp_path)

    done = succeed(command, "run", "words", "--input", '{"text": "to be or not to be"}', cwd=tmp_path)

    assert json.loads(done.stdout)["commonest"][0] == ["to", 2]
