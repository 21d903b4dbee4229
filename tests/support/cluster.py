"""Coordinators and workers, started by the commands that users type, under a key prefix of their own."""

import subprocess
import sys
from pathlib import Path
from uuid import uuid4

from tests.support.processes import ROOT, Process, clean_environment
from tests.support.waiting import PATIENCE
from wavegraph import Client

WAVEGRAPH = (sys.executable, "-m", "wavegraph")


def _wavegraph(release):
    return (release.python, "-m", "wavegraph") if release else WAVEGRAPH


class Cluster:
    """A process runs today's code, unless it is given the `release` fixture as `release=`."""

    def __init__(self, url, folder, *, prefix=None, **env):
        self.url = url
        self.folder = Path(folder)
        self.prefix = prefix or f"test-{uuid4().hex[:8]}"
        self.env = {"WAVEGRAPH_URL": url, "WAVEGRAPH_PREFIX": self.prefix, **env}
        self.client = Client(url, prefix=self.prefix)
        self.processes = []

    def start(self, *command, **env):
        log = self.folder / f"{self.prefix}-{len(self.processes)}.log"
        self.processes.append(Process(command, log, clean_environment(**self.env | env)))
        return self.processes[-1]

    def coordinator(self, *, wait=True, release=None, **env):
        process = self.start(*_wavegraph(release), "coordinator", **env)
        return process.wait_for_line("is ready") if wait else process

    def worker(self, *arguments, pool="prefork", concurrency=4, wait=True, release=None, **env):
        options = ("--pool", pool, "--concurrency", concurrency)
        process = self.start(*_wavegraph(release), "worker", *arguments, *options, **env)
        return process.wait_for_line("serves") if wait else process

    def command(self, *arguments, stdin="", release=None, **env):
        """Run `wavegraph …` to its end."""
        return subprocess.run(
            [*_wavegraph(release), *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=clean_environment(**self.env | env),
            cwd=ROOT,
            timeout=PATIENCE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes:
            process.kill()
            print(f"--- {process.log}\n{process.output()[-4000:]}")  # pytest shows it if the test failed
