"""A Redis server of our own: on loopback, behind a password, with its data in one folder."""

from __future__ import annotations

import fcntl
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wavegraph.embedded.group import Group
from wavegraph.embedded.programs import server_program
from wavegraph.exceptions import ConfigurationError, WavegraphError

ROLE = "Redis server"

_URL = re.compile(r"redis://:(\w+)@127\.0\.0\.1:(\d+)/0")
_SETTINGS = """\
bind 127.0.0.1
port {port}
requirepass {password}
appendonly yes
save ""
maxmemory-policy noeviction
"""
_TRIES = 5


def start_server(group: Group, folder: Path) -> str:
    """Start Redis and return its URL. A folder keeps its earlier URL, unless that port has been taken since."""
    with _locked(folder) as lock:
        program = server_program()
        password, port = _last_address(folder) or (secrets.token_hex(16), _free_port())
        for _ in range(_TRIES):
            _write_secret(folder / "redis.conf", _SETTINGS.format(port=port, password=password))
            if _try_start(group, program, folder, lock):
                url = f"redis://:{password}@127.0.0.1:{port}/0"
                _write_secret(folder / "url", f"{url}\n")
                return url
            port = _free_port()
    raise WavegraphError(f"the local {ROLE} found its port taken {_TRIES} times in a row. Try again.")


def _try_start(group: Group, program: Path, folder: Path, lock: int) -> bool:
    """Start Redis, or return False if the port is taken. Only its log can tell, as another server may answer there."""
    env = os.environ | {"LC_ALL": "C"}  # it refuses to start under a locale that is not installed
    server = group.start(ROLE, [program, "redis.conf"], env, log=folder / "redis.log", cwd=folder, keep_open=[lock])
    try:
        server.wait_until(lambda: "ready to accept connections" in server.output().lower())
    except WavegraphError:
        if "Address already in use" in server.output():
            return False
        raise
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Lock the folder. The server inherits the lock, so it is held for as long as the server can write there."""
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigurationError(
                f"another local cluster is using {folder}. Stop it, or use it: its URL is in {folder / 'url'}"
            ) from None
        except OSError as error:
            raise ConfigurationError(f"cannot keep the cluster's data in {folder}: {error.strerror}") from None
        yield lock.fileno()


def _last_address(folder: Path) -> tuple[str, int] | None:
    with suppress(FileNotFoundError):
        if found := _URL.match((folder / "url").read_text(errors="replace")):
            return found[1], int(found[2])
    return None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
