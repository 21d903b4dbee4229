"""`make shop`: starts the shop and all that it needs on loopback, until Ctrl-C. Its data goes with it.

A deployment runs the commands in `start_shop` under its own supervisor. The rest of this file only stands in for one,
and borrows parts of `wavegraph dev` that are not public.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from wavegraph import WavegraphError
from wavegraph.embedded import programs, server
from wavegraph.embedded.group import Group

HERE = Path(__file__).parent
NOBODY = 65534
SERVERS = ("postgres", server.ROLE)
FOREIGN = ("WAVEGRAPH_", "CELERY_", "PG")  # such variables of yours may name real servers


def start_shop(supervisor):
    redis = server.start_server(supervisor.group, supervisor.folder)
    shop_port, page_port = free_port(8000), free_port(8001)
    supervisor.env |= {
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "SHOP_DATABASE": "postgres",
        "SHOP_CELERY_URL": f"{redis.removesuffix('/0')}/1",
        "SHOP_RUNS_PAGE": f"http://127.0.0.1:{page_port}",
        "WAVEGRAPH_URL": redis,
        "WAVEGRAPH_GRACE_SECONDS": "1",
        "WAVEGRAPH_DEVELOPMENT": "1",
        **start_postgres(supervisor),
    }
    archive = "postgresql://{PGUSER}:{PGPASSWORD}@{PGHOST}:{PGPORT}/{SHOP_DATABASE}".format_map(supervisor.env)
    supervisor.env |= {"WAVEGRAPH_ARCHIVE": archive, "WAVEGRAPH_ARCHIVE_AFTER_SECONDS": "2"}  # soon enough to watch
    (supervisor.folder / "archive").touch(mode=0o600)
    (supervisor.folder / "archive").write_text(archive)
    supervisor.run("django migrate --run-syncdb --verbosity 0")
    supervisor.run("django loaddata products --verbosity 0")

    supervisor.start("django", f"django runserver 127.0.0.1:{shop_port} --noreload", ready="Quit the server")
    supervisor.start("celery", "celery --app shop worker --pool threads --without-mingle -l INFO", ready=" ready.")
    supervisor.start("worker", "wavegraph worker shop.flows shop.rescue --concurrency 2", ready=" serves ")
    supervisor.start("coordinator", "wavegraph coordinator", ready="is ready")
    supervisor.start("page", f"wavegraph serve --port {page_port}", ready="http://")
    supervisor.wait_until_ready()

    print(f"Their logs are in {supervisor.folder}. For wavegraph's commands, in another terminal:")
    print(f"  export WAVEGRAPH_URL=$(cat {supervisor.folder / 'url'})")
    print(f"  export WAVEGRAPH_ARCHIVE=$(cat {supervisor.folder / 'archive'})")
    print(f"The runs are at http://127.0.0.1:{page_port}")
    print(f"The shop is at http://127.0.0.1:{shop_port} until Ctrl-C.")


def start_postgres(supervisor):
    """Returns the variables by which libpq finds it."""
    folder, password, port = supervisor.folder / "postgres", secrets.token_hex(16), free_port()
    folder.mkdir(mode=0o700)
    (folder / "password").write_text(password)
    as_user, cache = [], {}
    if os.geteuid() == 0:  # Postgres will not run as root, and nobody else can read root's cache
        as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        cache = {"XDG_CACHE_HOME": "/var/cache"}
        supervisor.folder.chmod(0o711)
        shutil.chown(folder, NOBODY)
    with patch.dict(os.environ, cache):
        binaries = programs.fetch("postgresql")

    initdb = "-D data -U shop --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
    subprocess.run([*as_user, binaries / "initdb", *initdb.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    command = [*as_user, binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
    postgres = supervisor.group.start("postgres", command, supervisor.env, log=folder.with_suffix(".log"), cwd=folder)
    postgres.wait_until(lambda: "ready to accept connections" in postgres.output())
    return {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "shop", "PGPASSWORD": password}


def free_port(preferred=0):
    try:
        with socket.create_server(("127.0.0.1", preferred)) as probe:
            return probe.getsockname()[1]
    except OSError:
        if not preferred:
            raise
        return free_port()


class Supervisor:
    """Runs Python modules, restarts any that is killed, and fails if one crashes. None outlives this process."""

    def __init__(self, folder):
        self.folder = folder
        self.group = Group(scratch=folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        self.env["PYTHONUNBUFFERED"] = "1"
        self.services = {}

    def run(self, command):
        subprocess.run([sys.executable, "-m", *command.split()], env=self.env, cwd=HERE, check=True)

    def start(self, name, command, ready):
        """`ready` is what it logs once it works."""
        log = self.folder / f"{name}.log"
        process = self.group.start(name, [sys.executable, "-m", *command.split()], self.env, log=log, cwd=HERE)
        self.services[name] = (process, command, ready)
        print(f"pid {process.pid:<8}{command}")

    def wait_until_ready(self):
        for process, _, ready in self.services.values():
            process.wait_until(lambda process=process, ready=ready: ready in process.output())

    def keep_up(self):
        while True:
            time.sleep(0.2)
            for name, (process, command, ready) in self.services.items():
                if (code := process.popen.poll()) is not None and code <= 0:  # it was stopped or killed
                    process.should_run = False
                    self.start(name, command, ready)
                elif code:
                    process.check()
            for process in self.group.processes:
                if process.role in SERVERS:
                    process.check()

    def stop(self):
        try:
            self.group.ask_to_stop(self.services, seconds=5)
            self.group.ask_to_stop(SERVERS, seconds=5)
        finally:
            self.group.kill()


def main():
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="shop-") as folder:
        supervisor = Supervisor(Path(folder))
        try:
            start_shop(supervisor)
            supervisor.keep_up()
        except WavegraphError as error:
            sys.exit(f"error: {error}")
        finally:
            supervisor.stop()


if __name__ == "__main__":
    main()
