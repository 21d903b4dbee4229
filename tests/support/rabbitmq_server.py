"""A real RabbitMQ, fetched from conda-forge. It, its distribution port and its epmd listen on loopback only."""

import os
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.processes import Process, clean_environment, free_port
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import fetch


@contextmanager
def rabbitmq_server(folder):
    """Yields its URL."""
    programs, folder = fetch("rabbitmq-server"), Path(folder)
    port, epmd_port, distribution_port = free_port(), free_port(), free_port()
    (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\nlog.console = true\n")
    (folder / "plugins").write_text("[].")
    inherited = {k: v for k, v in clean_environment().items() if not k.startswith(("RABBITMQ_", "ERL_"))}
    env = inherited | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(epmd_port),
        # One scheduler that does not spin, since the tests share their cores.
        "ERL_FLAGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": str(distribution_port),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
    }

    def epmd_answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", epmd_port)):
            return True

    # Erlang would start an epmd of its own as a daemon, which would outlive the tests.
    processes = [Process([programs / "epmd", "-port", epmd_port], folder / "epmd.log", env, folder)]
    try:
        wait_for(epmd_answers, "epmd")
        server = programs.parent / "lib/rabbitmq/sbin/rabbitmq-server"
        processes.append(Process([server], folder / "server.log", env, folder))
        processes[-1].wait_for_line("Server startup complete")
        family = [each for p in processes for each in (psutil.Process(p.pid), *psutil.Process(p.pid).children(True))]
        addresses = {c.laddr.ip for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
        assert addresses <= {"127.0.0.1", "::1"}
        yield f"amqp://127.0.0.1:{port}//"
    finally:
        for process in reversed(processes):
            process.kill()
