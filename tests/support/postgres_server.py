"""A real Postgres, fetched from conda-forge and started on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psycopg

from tests.support.processes import Process, free_port
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import fetch

PASSWORD = "hunter2-secret"

_IS_ROOT = os.geteuid() == 0
_NOBODY = 65534
_UNPRIVILEGED = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"] if _IS_ROOT else []


def programs_of(package):
    """Postgres will not run as root, and nobody else can read root's own cache."""
    with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if _IS_ROOT else {}):
        return fetch(package)


def wait_for_postgres(url, process):
    def answers():
        assert process.popen.poll() is None, process.output()
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    wait_for(answers, "Postgres")


@contextmanager
def postgres_server(*settings):
    """Yields its URL and its process. It does not sync to disk unless `settings`, as `name=value`, say so."""
    programs, port = programs_of("postgresql"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if _IS_ROOT:
            shutil.chown(folder, _NOBODY)
        initdb = "-D data -U wavegraph --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [*_UNPRIVILEGED, programs / "initdb", *initdb.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        options = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", *(f"--{each}" for each in settings)]
        process = Process([*_UNPRIVILEGED, programs / "postgres", *options], Path(folder, "log"), cwd=folder)
        url = f"postgresql://wavegraph:{PASSWORD}@127.0.0.1:{port}/postgres"
        try:
            wait_for_postgres(url, process)
            yield url, process
        finally:
            process.popen.send_signal(signal.SIGQUIT)  # its children leave its group, so it must end them itself
            process.wait()
