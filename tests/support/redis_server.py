"""A real Redis or Valkey with its append-only file on."""

from contextlib import suppress
from pathlib import Path

import redis

from tests.support.processes import Process, free_port
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import server_program


class RedisServer:
    def __init__(self, folder, *options):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.options = options
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.start()

    def start(self):
        """Also after `process.kill()`, with the same port and data."""
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder, "--appendonly", "yes"]
        self.process = Process([server_program(), *settings, "--save", "", *self.options], self.folder / "redis.log")
        wait_for(self._answers, "Redis")

    def _answers(self):
        assert self.process.popen.poll() is None, self.process.output()
        with suppress(redis.ConnectionError):
            try:
                return self.client.ping()
            except redis.AuthenticationError:
                return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
