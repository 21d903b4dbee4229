"""No container engine is needed: Compose resolves the file, and its commands then run as local processes."""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from tests.embedded.commands import to_its_end
from tests.support.processes import ROOT, Process, clean_environment, free_port
from tests.support.waiting import PATIENCE, wait_for
from wavegraph.embedded.programs import fetch, server_program

TOKENS = {"WAVEGRAPH_API_TOKEN": "to-write", "WAVEGRAPH_API_READ_TOKEN": "to-read"}


def resolve(home, **env):
    command = [fetch("docker-compose") / "docker-compose", "--env-file", "/dev/null", "config", "--format", "json"]
    return to_its_end(command, cwd=ROOT, env={"HOME": home, **env})


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = resolve(tmp_path_factory.mktemp("home"), WAVEGRAPH_LOG_FORMAT="json", **TOKENS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_no_port_is_open_beyond_loopback(services):
    ports = [(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", [])]

    assert sorted(ports) == [("127.0.0.1", 6379), ("127.0.0.1", 8421)]


def test_the_api_has_no_default_token_and_only_it_is_given_one(services, tmp_path):
    done = resolve(tmp_path)

    assert done.returncode != 0 and "WAVEGRAPH_API_TOKEN" in done.stderr
    assert [name for name, service in services.items() if "WAVEGRAPH_API_TOKEN" in service["environment"]] == ["api"]


def test_nothing_ties_workers_to_one_replica(services):
    assert not {"container_name", "hostname", "ports"} & set(services["worker"])


def test_a_worker_has_time_to_drain(services):
    worker = services["worker"]

    assert int(worker["stop_grace_period"].removesuffix("s")) > int(worker["environment"]["WAVEGRAPH_GRACE_SECONDS"])


class OnThisHost:
    """Stands in for what a container gives a service: its programs, its mounts and its addresses."""

    def __init__(self, services, folder, stack):
        self.services, self.folder, self.stack, self.port = services, folder, stack, free_port()
        self.api_port = free_port()
        server = server_program()
        self.programs = {
            "wavegraph": [Path(sys.executable).with_name("wavegraph")],
            "python": [sys.executable],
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
        volumes = {each["target"]: each["source"] for each in service.get("volumes", []) if each["type"] == "volume"}
        if "WAVEGRAPH_BLOBS" in env:
            env["WAVEGRAPH_BLOBS"] = str(self.folder / volumes[env["WAVEGRAPH_BLOBS"]])
        words = [word.replace("0.0.0.0", "127.0.0.1").replace("8421", str(self.api_port)) for word in command[1:]]
        return (
            [*self.programs[command[0]], *(mounts.get(word, word) for word in words)],
            clean_environment(**env),
            mounts.get(service.get("working_dir"), self.folder),
        )


def test_the_files_own_commands_make_a_healthy_cluster(services, tmp_path):
    with ExitStack() as stack:
        host = OnThisHost(services, tmp_path, stack)
        host.start("redis", "--bind", "127.0.0.1", "--port", host.port).wait_for_line("Ready to accept")
        assert host.is_healthy("redis")
        assert not host.is_healthy("coordinator") and not host.is_healthy("api")

        coordinators = [host.start("coordinator") for _ in range(services["coordinator"]["deploy"]["replicas"])]
        workers = [host.start("worker") for _ in range(2)]
        api = host.start("api")
        for worker in workers:
            worker.wait_for_line("serves")
        wait_for(lambda: all(map(host.is_healthy, ["coordinator", "worker", "api"])), "the health checks")
        done = host.execute("worker", "wavegraph", "submit", "words", "--input", '{"text": "to be or not"}', "--wait")
        assert json.loads(done.stdout)["count"] == 4
        assert [coordinator.popen.poll() for coordinator in coordinators] == [None, None]

        def scrape(**headers):
            return httpx2.get(f"http://127.0.0.1:{host.api_port}/metrics", headers=headers, timeout=PATIENCE)

        assert scrape().status_code == 401
        expected = {'wavegraph_runs{graph="words",status="done"} 1.0', "wavegraph_coordinators 2.0"}
        wait_for(lambda: expected <= set(scrape(authorization="Bearer to-read").text.splitlines()), "the metrics")

        for worker in workers:
            worker.popen.send_signal(signal.SIGTERM)
        assert [worker.wait() for worker in workers] == [0, 0]
        assert not host.is_healthy("worker")

        api.popen.send_signal(signal.SIGTERM)
        api.wait()
        assert not host.is_healthy("api")
