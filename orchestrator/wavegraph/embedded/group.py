"""Child processes that cannot outlive this one, however it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from wavegraph.exceptions import WavegraphError

# The watchdog's stdin is a pipe that nobody writes to, so `read` returns when the kernel closes our end, even after
# we got SIGKILL. The trap is for the SIGHUP that an orphaned group gets if a member is stopped.
_WATCHDOG = 'trap "" HUP INT TERM; read -r _; [ -z "$1" ] || /bin/rm -rf -- "$1"; kill -s KILL 0'
_STDERR = 2
_START_SECONDS = 120
_LAST_LINES = 5


@dataclass(eq=False)
class Process:
    role: str
    popen: subprocess.Popen[bytes]
    log: Path | None
    should_run: bool = True

    @property
    def pid(self) -> int:
        return self.popen.pid

    def kill(self) -> None:
        """Send SIGKILL, and wait until the process has ended."""
        self.should_run = False
        self.popen.kill()
        self.popen.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def check(self) -> None:
        """Raise if it has ended without being asked to."""
        if self.should_run and (code := self.popen.poll()) is not None:
            self.should_run = False
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            log_tail = "".join(f"\n  {line}" for line in self.output().splitlines()[-_LAST_LINES:])
            raise WavegraphError(f"the local {self.role} (pid {self.pid}) {how}{log_tail and ':'}{log_tail}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise WavegraphError(f"the local {self.role} (pid {self.pid}) is not ready after {_START_SECONDS} s")
            time.sleep(0.02)


class Group:
    """One process group, led by a watchdog that kills it when we are gone. A terminal's Ctrl-C reaches only us."""

    def __init__(self, scratch: Path | None) -> None:
        """The watchdog also deletes the folder `scratch`."""
        self.processes: list[Process] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "wavegraph-keeper", scratch or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            process_group=0,
        )

    def start(
        self,
        role: str,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        *,
        log: Path | None,
        cwd: Path | None,
        keep_open: Sequence[int] = (),
    ) -> Process:
        """Start a process in the group. Without a `log`, its output goes to our stderr."""
        with log.open("wb") if log else nullcontext(_STDERR) as output:
            popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                pass_fds=keep_open,
                process_group=self._watchdog.pid,
            )
        self.processes.append(Process(role, popen, log))
        return self.processes[-1]

    def ask_to_stop(self, roles: Collection[str], seconds: float) -> None:
        """Send SIGTERM, and wait at most that long."""
        deadline = time.monotonic() + seconds
        leaving = [process for process in self.processes if process.role in roles]
        for process in leaving:
            process.should_run = False
            process.popen.terminate()
        for process in leaving:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(max(deadline - time.monotonic(), 0))

    def kill(self) -> None:
        """Kill the processes and their children. Call it only once, because another group may get its id afterwards."""
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        for process in self.processes:
            process.kill()
        self._watchdog.communicate()
