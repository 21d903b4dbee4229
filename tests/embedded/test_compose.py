"""No container engine is needed: Compose resolves the file, and its commands then run as local processes."""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.embedded.commands import to_its_end
from tests.support.processes import ROOT, Process, clean_environment, free_port
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import fetch, server_program


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    command = [fetch("docker-compose") / "docker-compose", "--env-file", "/dev/null", "config", "--format", "json"]
    done = to_its_end(command, cwd=ROOT, env={"HOME": tmp_path_factory.mktemp("home")})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_no_port_is_open_beyond_loopback(services):
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"]


def test_nothing_ties_workers_to_one_replica(services):
    assert not {"container_name", "hostname", "ports"} & set(services["worker"])


def test_a_worker_has_time_to_drain(services):
    worker = services["worker"]

    assert int(worker["stop_grace_period"].removesuffix("s")) > int(worker["environment"]["WAVEGRAPH_GRACE_SECONDS"])


class OnThisHost:
    """Stands in for what a container gives a service: its programs, its mounts and the address of `redis`."""

    def __init__(self, services, folder, stack):
        self.services, self.folder, self.stack, self.port = services, folder, stack, free_port()
        server = server_program()
        self.programs = {
            "wavegraph": [Path(sys.executable).with_name("wavegraph")],
            "redis-server": [server],
            "redis-cli": [server.with_name(server.name.replace("server", "cli")), "-p", self.port],
        }

    def start(self, name, *more):
        command, env, cwd = self._localize(name, self.services[name]["command"])
        process = Process([*command, *more], self.folder / f"{name}-{len(list(self.folder.iterdir()))}.log", env, cwd)
        self.stack.callback(process.kill)
        return process

    def execute(self, name, *command):
        command, env, cwd = self._localize(name, command)
        return to_its_end(command, env=env, cwd=cwd)

    def is_healthy(self, name):
        form, *command = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.execute(name, *command).returncode == 0

    def _localize(self, name, command):
        service = self.services[name]
        mounts = {each["target"]: each["source"] for each in service.get("volumes", []) if each["type"] == "bind"}
        address = f"@127.0.0.1:{self.port}"
        env = {key: value.replace("@redis:6379", address) for key, value in service["environment"].items()}
        return (
            [*self.programs[command[0]], *(mounts.get(word, word) for word in command[1:])],
            clean_environment(**env),
            mounts.get(service.get("working_dir"), self.folder),
        )


def test_the_files_own_commands_make_a_healthy_cluster(services, tmp_path):
    with ExitStack() as stack:
        host = OnThisHost(services, tmp_path, stack)
        host.start("redis", "--bind", "127.0.0.1", "--port", host.port).wait_for_line("Ready to accept")
        assert host.is_healthy("redis")
        assert not host.is_healthy("coordinator")

        coordinators = [host.start("coordinator") for _ in range(services["coordinator"]["deploy"]["replicas"])]
        workers = [host.start("worker") for _ in range(2)]
        for worker in workers:
            worker.wait_for_line("serves")
        wait_for(lambda: host.is_healthy("coordinator") and host.is_healthy("worker"), "the health checks")
        done = host.execute("worker", "wavegraph", "submit", "words", "--input", '{"text": "to be or not"}', "--wait")
        assert json.loads(done.stdout)["count"] == 4
        assert [coordinator.popen.poll() for coordinator in coordinators] == [None, None]

        for worker in workers:
            worker.popen.send_signal(signal.SIGTERM)
        assert [worker.wait() for worker in workers] == [0, 0]
        assert not host.is_healthy("worker")
