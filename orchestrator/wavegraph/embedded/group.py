"""Child processes that cannot outlive this one, however it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from wavegraph.exceptions import WavegraphError

# Its stdin is a pipe that nobody writes to, so `read` returns when the kernel closes our end. That needs no help from
# us, and so works after SIGKILL too. The trap is for the SIGHUP that an orphaned group gets if a member is stopped.
_KEEPER = 'trap "" HUP INT TERM; read -r _; [ -z "$1" ] || /bin/rm -rf -- "$1"; kill -s KILL 0'
_STDERR = 2
_START_SECONDS = 120
_LAST_LINES = 5


@dataclass(eq=False)
class Process:
    role: str
    popen: subprocess.Popen[bytes]
    log: Path | None
    is_wanted: bool = True

    @property
    def pid(self) -> int:
        return self.popen.pid

    def kill(self) -> None:
        """With SIGKILL. It is dead when this returns."""
        self.is_wanted = False
        self.popen.kill()
        self.popen.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def check(self) -> None:
        """Raise if it has ended without being asked to."""
        if self.is_wanted and (code := self.popen.poll()) is not None:
            self.is_wanted = False
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            last_words = "".join(f"\n  {line}" for line in self.output().splitlines()[-_LAST_LINES:])
            raise WavegraphError(f"the local {self.role} (pid {self.pid}) {how}{last_words and ':'}{last_words}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > give_up:
                raise WavegraphError(f"the local {self.role} (pid {self.pid}) is not ready after {_START_SECONDS} s")
            time.sleep(0.02)


class Group:
    """One process group, led by a keeper that kills it when we are gone. A terminal's Ctrl-C reaches only us."""

    def __init__(self, scratch: Path | None) -> None:
        """The keeper also deletes the folder `scratch`."""
        self.processes: list[Process] = []
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "wavegraph-keeper", scratch or ""],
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
        """Without a `log`, all that it prints goes to our stderr."""
        with ExitStack() as stack:
            output = stack.enter_context(log.open("wb")).fileno() if log else _STDERR
            popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                pass_fds=keep_open,
                process_group=self._keeper.pid,
            )
        self.processes.append(Process(role, popen, log))
        return self.processes[-1]

    def ask_to_stop(self, roles: Collection[str], seconds: float) -> None:
        """Send SIGTERM, and wait at most that long."""
        give_up = time.monotonic() + seconds
        leaving = [process for process in self.processes if process.role in roles]
        for process in leaving:
            process.is_wanted = False
            process.popen.terminate()
        for process in leaving:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(max(give_up - time.monotonic(), 0))

    def kill(self) -> None:
        """Also what they have started. Call it once: until the keeper is reaped, no other group can get its id."""
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies
            os.killpg(self._keeper.pid, signal.SIGKILL)
        for process in self.processes:
            process.kill()
        self._keeper.communicate()
