"""Running the commands that bring their own cluster, and seeing what they leave behind."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.support.processes import ROOT, Process, clean_environment
from tests.support.waiting import PATIENCE, wait_for

WAVEGRAPH = (sys.executable, "-P", "-m", "wavegraph")
GRAPHS = ROOT / "tests/embedded/graphs.py"


def wavegraph(*arguments, cwd, **env):
    return to_its_end([*WAVEGRAPH, *arguments], cwd=cwd, env=clean_environment(**env))


def to_its_end(command, timeout=PATIENCE, **options):
    return subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, **options
    )


@contextmanager
def started(*arguments, cwd, **env):
    process = Process([*WAVEGRAPH, *arguments], cwd / "command.log", clean_environment(**env), cwd)
    try:
        yield process
    finally:
        process.kill()
        print(process.output())


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def wait_until_gone(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(lives, processes)), f"the end of {processes}")


def the_one_error(done):
    """The message of a command that refused its input."""
    lines = [line for line in done.stderr.splitlines() if line != "printed on import"]
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert lines[0].startswith("error: ") and "Traceback" not in done.stderr, done.stderr
    assert done.stderr.count("error: ") == 1
    return "\n".join(lines)
