"""The archive and the blob store: a Postgres and an S3 server, their outages, and what each holds, read directly."""

import secrets
import signal
import threading
import time
from contextlib import ExitStack, suppress
from itertools import cycle

import psutil
import psycopg

from tests.local.servers import BUCKET, s3_process, wait_for_s3
from tests.support.postgres_server import postgres_server, wait_for_postgres
from tests.support.processes import is_gone
from tests.support.waiting import wait_for

ARCHIVE_AFTER_SECONDS = 6
"""Short, but longer than most of Redis's outages, so that there is time to read a run before it leaves."""

_PREFIX = "blobs/"


class _Server:
    def __init__(self, name, process, wait_until_ready):
        self.name = name
        self.struck = threading.Lock()
        self._process = process
        self._wait_until_ready = wait_until_ready

    def freeze(self, seconds):
        children = self._stop()
        time.sleep(seconds)
        _send(signal.SIGCONT, children)
        self._process.thaw()

    def kill(self, seconds):
        children = self._stop()
        _send(signal.SIGKILL, children)
        self._process.kill()
        wait_for(lambda: all(is_gone(child.pid) for child in children), f"the children of the {self.name} to end")
        time.sleep(seconds)
        self._process.start()
        self._wait_until_ready()

    def _stop(self):
        """Returns its children, since those of Postgres leave its group. It is stopped first, so it starts no more."""
        self._process.freeze()
        children = psutil.Process(self._process.pid).children()
        _send(signal.SIGSTOP, children)
        return children


def _send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Stores(ExitStack):
    """While it is open, the `AWS_*` variables name its S3 server, also in the processes that are started."""

    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        with ExitStack() as stack:
            self._url, postgres = stack.enter_context(postgres_server())
            self._s3, weed = stack.enter_context(s3_process(folder))
            self.push(stack.pop_all())
        self.settings = {
            "WAVEGRAPH_ARCHIVE": self._url,
            "WAVEGRAPH_ARCHIVE_AFTER_SECONDS": str(ARCHIVE_AFTER_SECONDS),
            "WAVEGRAPH_BLOBS": f"s3://{BUCKET}/{_PREFIX}",
            "WAVEGRAPH_ENCRYPTION_KEYS": f"{secrets.token_urlsafe(32)}=",
        }
        self.outages = []
        archive = _Server("archive", postgres, lambda: wait_for_postgres(self._url, postgres))
        blobs = _Server("blob store", weed, lambda: wait_for_s3(self._s3, weed))
        # SeaweedFS takes no write for 15 s after a restart, so it is killed less often.
        others = [(archive, "frozen"), (blobs, "frozen"), (archive, "killed")]
        self._turns = cycle([(archive, "killed"), (blobs, "killed"), *others, *others])

    def strike(self, seconds):
        """The next kind of outage, as soon as that server is over its last one."""
        server, how = next(self._turns)
        with server.struck:
            self.outages.append(f"{server.name} {how}")
            server.kill(seconds) if how == "killed" else server.freeze(seconds)

    def rows(self):
        """The id and status of each run in the archive, from the columns that the manual lets people query."""
        with psycopg.connect(self._url) as connection:
            return connection.execute("SELECT id, status FROM wavegraph_runs").fetchall()

    def blob_ids(self):
        """Those of which any object is left."""
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=_PREFIX)
        return {each["Key"].split("/")[1] for page in pages for each in page.get("Contents", ())}
