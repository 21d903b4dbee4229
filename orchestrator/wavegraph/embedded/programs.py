"""Programs that pip cannot install: the Redis server, from `PATH` or else from conda-forge."""

from __future__ import annotations

import asyncio
import fcntl
import re
import shutil
import subprocess
import sys
from collections.abc import Coroutine
from multiprocessing.pool import ThreadPool
from pathlib import Path

import platformdirs

from wavegraph.exceptions import ConfigurationError

_OLDEST_SERVER = 7


def server_program() -> Path:
    """A Redis or Valkey server that is new enough."""
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _major_version(found) >= _OLDEST_SERVER:
            return Path(found).absolute()
    return fetch("valkey-server") / "valkey-server"


def fetch(package: str) -> Path:
    """The `bin` folder of a conda-forge package. The first call installs it in the user's cache."""
    cache = platformdirs.user_cache_path("wavegraph")
    prefix = cache / "programs" / package
    complete = prefix / ".complete"  # a package has its prefix written into it, so it cannot be renamed into place
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_name(f"{package}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    print(f"Fetching {package} from conda-forge, once, into {prefix}", file=sys.stderr, flush=True)
                    _run_on_thread(_install(package, prefix, cache / "downloads"))
                    complete.touch()
        except Exception as error:  # rattler's errors have no common base
            raise ConfigurationError(
                f"cannot fetch {package} from conda-forge into {prefix}: {' '.join(str(error).split())}. "
                "Try again, or install it yourself and put it on PATH."
            ) from None
    return prefix / "bin"


async def _install(package: str, prefix: Path, downloads: Path) -> None:
    import rattler

    gateway = rattler.Gateway(downloads / "index", show_progress=True)
    records = await rattler.solve(["conda-forge"], [package], gateway, virtual_packages=rattler.VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await rattler.install(records, prefix, downloads / "packages", execute_link_scripts=False)


def _run_on_thread(work: Coroutine[None, None, None]) -> None:
    """Run a coroutine on another thread, since the caller's may have an event loop. Ctrl-C does not wait for it."""
    with ThreadPool(1) as pool:
        pool.apply(asyncio.run, [work])


def _major_version(program: str) -> int:
    """0 for a program that does not run."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return 0
    return int(found[1]) if (found := re.search(r"\bv=(\d+)\.", said)) else 0
