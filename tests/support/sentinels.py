"""The set-up that the manual recommends: a primary and two replicas, and three sentinels with a quorum of 2."""

from contextlib import ExitStack, suppress

import redis

from tests.support.processes import Process, free_port
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import server_program

DOWN_AFTER_SECONDS = 2


class WatchedRedis(ExitStack):
    def __init__(self, folder, *options):
        super().__init__()
        self._options = (*options, "--repl-diskless-sync-delay", 0)
        with ExitStack() as stack:
            first = stack.enter_context(RedisServer(folder / "server-0", *self._options))
            following = (*self._options, "--replicaof", "127.0.0.1", first.port)
            self.servers = [
                first,
                *(stack.enter_context(RedisServer(folder / f"server-{n}", *following)) for n in "12"),
            ]
            wait_for(lambda: _replicas_online(first) == 2, "the replicas")  # A sentinel looks for more only every 10 s.
            ports, self._sentinels = [], []
            for number in range(3):
                ports.append(free_port())
                self._sentinels.append(_sentinel(stack, folder / f"sentinel-{number}.conf", ports[-1], first))
            self.url = f"redis+sentinel://{','.join(f'127.0.0.1:{port}' for port in ports)}/main/0"
            wait_for(self.is_whole, "the sentinels to meet")
            self.push(stack.pop_all())

    def primary(self):
        """The server that the first sentinel names."""
        _, port = self._sentinels[0].execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
        return next(server for server in self.servers if server.port == int(port))

    def ask_for_failover(self):
        """The sentinel refuses while one is under way, or while it knows of no replica that is fit."""
        with suppress(redis.ResponseError):
            self._sentinels[0].execute_command("SENTINEL", "FAILOVER", "main")

    def restart(self, server):
        """Start a killed primary again. It takes itself for the primary until a sentinel tells it otherwise."""
        server.options = self._options
        server.start()

    def takes_writes(self):
        return _replicas_online(self.primary()) > 0

    def is_whole(self):
        """Whether the primary has both replicas, and the sentinels know each other and see all three servers up."""
        primary = self.primary()
        expected = {"port": str(primary.port), "flags": "master", "num-other-sentinels": "2"}
        return _replicas_online(primary) == 2 and all(
            _fields(sentinel.execute_command("SENTINEL", "MASTER", "main")).items() >= expected.items()
            and [_fields(each)["flags"] for each in sentinel.execute_command("SENTINEL", "SLAVES", "main")]
            == ["slave"] * 2
            for sentinel in self._sentinels
        )


def _sentinel(stack, settings, port, primary):
    """Start a sentinel, and return a client of it."""
    settings.write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {primary.port} 2\n"
        f"sentinel down-after-milliseconds main {DOWN_AFTER_SECONDS * 1000}\nsentinel failover-timeout main 5000\n"
    )
    process = Process([server_program(), settings, "--sentinel"], settings.with_suffix(".log"), cwd=settings.parent)
    stack.callback(process.kill)
    process.wait_for_line("+slave")
    return stack.enter_context(redis.Redis("127.0.0.1", port, decode_responses=True, protocol=2))


def _replicas_online(server):
    try:
        replication = server.client.info("replication")
    except redis.ConnectionError:
        return 0
    # Redis may count a replica for which it has no line.
    replicas = [replication.get(f"slave{n}", {}) for n in range(replication["connected_slaves"])]
    return sum(replica.get("state") == "online" for replica in replicas)


def _fields(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))
