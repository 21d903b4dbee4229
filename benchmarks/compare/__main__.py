"""wavegraph beside its peers. The sides take turns while the others are frozen, and every result is checked.

A wrong result ends the run with an error. A missed target is only reported.
"""

import os
import platform
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.compare import speed
from benchmarks.compare.examples import examples
from benchmarks.compare.latency import latency
from benchmarks.compare.options import parse
from benchmarks.compare.recovery import recovery
from benchmarks.compare.startup import startup

SECTIONS = {
    "cluster": speed.cluster,
    "restate": speed.restate,
    "links": speed.links,
    "examples": examples,
    "in-process": partial(speed.in_process, on_postgres=False),
    "postgres": partial(speed.in_process, on_postgres=True),
    "latency": latency,
    "recovery": recovery,
    "startup": startup,
}


def main() -> None:
    options, began = parse(__doc__, SECTIONS), time.monotonic()
    _forget_other_servers()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print(f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
    try:
        for name in options.sections:
            print(f"\n## {name}\n", flush=True)
            SECTIONS[name](options)
    finally:
        for child in psutil.Process().children(recursive=True):  # left if a signal came while one started or stopped
            with suppress(psutil.NoSuchProcess):
                child.kill()
    print(f"\nEvery result was right. It took {time.monotonic() - began:.0f} s.")


def _forget_other_servers() -> None:
    """The caller's own settings for a peer may name a server that is in use, or turn tracing on."""
    for name in list(os.environ):
        if name.startswith(
            ("ASSISTANT_", "DBOS", "LANGCHAIN_", "LANGSMITH_", "PG", "PREFECT_", "RESTATE_", "TEMPORAL_")
        ):
            del os.environ[name]
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], f"{unproxied},127.0.0.1"))


if __name__ == "__main__":
    main()
