"""Real processes on loopback, each in a group of its own so that it can be killed or frozen with its children."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE, wait_for

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_environment(**extra):
    """Without the settings of whoever runs the tests, which may name other servers."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WAVEGRAPH_", "CELERY_", "OTEL_"))}
    return inherited | {name: str(value) for name, value in extra.items()}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Process:
    def __init__(self, command, log, env=None, cwd=ROOT):
        self.log = Path(log)
        self.log.write_text("")
        self._command, self._env, self._cwd = list(map(str, command)), env or clean_environment(), cwd
        self.start()

    def start(self):
        """Also after `kill()`, with the same log."""
        with self.log.open("a") as file:
            self.popen = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=self._env,
                cwd=self._cwd,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        self._is_killed = False

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for_line(self, text):
        def has_said_it():
            has_ended = self.popen.poll() is not None
            found = text in self.output()
            assert found or not has_ended, f"it ended before it said {text!r}:\n{self.output()}"
            return found

        wait_for(has_said_it, f"{text!r} in {self.log}")
        return self

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def freeze(self):
        self.signal_group(signal.SIGSTOP)

    def thaw(self):
        self.signal_group(signal.SIGCONT)

    def kill(self):
        if not self._is_killed:
            self.signal_group(signal.SIGKILL)
            self.wait()
            self._is_killed = True

    def wait(self):
        return self.popen.wait(PATIENCE)
