"""The released commit, installed from this repository's history into an environment of its own."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import wavegraph
from tests.support.processes import ROOT, clean_environment

COMMIT = "9396a2a5f32681d9627f32c177acbe323aaec2fd"

IS_RELEASE = COMMIT in Path(wavegraph.__file__).parts
"""Whether this process has imported the released code. Its environment's folder is named for the commit."""

_UV = Path(sys.executable).with_name("uv")
_PATIENCE = 100  # the install may have to download a build backend

_WHERE_IT_IMPORTS_FROM = """
import wavegraph, wavegraph_workers
print(*wavegraph.__path__, *wavegraph_workers.__path__, sep="\\n")
"""


class Release:
    """Installs the release in `folder`. Pass it to `Cluster` as `release=`, or run a script with `run`."""

    def __init__(self, folder):
        archive, environment = Path(folder, "source.tar.gz"), Path(folder, COMMIT)
        self.python = environment / "bin/python"
        # This fails in a shallow clone that lacks the commit: `git fetch --unshallow` gets it.
        _succeed("git", "archive", "--prefix=wavegraph/", "--output", archive, COMMIT)
        _succeed(_UV, "venv", "--python", sys.executable, environment)
        _succeed(_UV, "pip", "install", "--python", self.python, "--no-deps", "--compile-bytecode", archive)

        # The release borrows today's libraries. Python does not read the .pth files of a folder that is added in this
        # way, so today's editable install stays out of the release's reach.
        [packages] = environment.glob("lib/*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

        imported = [Path(line).resolve() for line in self.run("-c", _WHERE_IT_IMPORTS_FROM).splitlines()]
        expected = [packages.resolve() / name for name in ("wavegraph", "wavegraph_workers")]
        assert imported == expected, f"the release imports {imported}, and not its own code"

    def run(self, *arguments, **env):
        """Run the release's Python to its end, as in `run("-m", "tests.some.script")`, and return what it printed."""
        return _succeed(self.python, *arguments, **env)


def _succeed(*command, **env):
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=clean_environment(**env),
        cwd=ROOT,
        timeout=_PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
