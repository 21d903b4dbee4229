"""A real Redis in cluster mode, with a replica for each primary."""

from contextlib import ExitStack

from redis.crc import key_slot

from tests.support.processes import free_port
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

SLOTS = 16384


def cluster_node(folder):
    """A node that knows no other, and serves no slot."""
    options = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--cluster-node-timeout", 1500]
    replication = ["--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1]
    node = RedisServer(folder, *options, *replication, "--cluster-allow-replica-migration", "no")
    node.id = cluster_command(node, "MYID")
    return node


def cluster_command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def is_up(node):
    return "cluster_state:ok" in cluster_command(node, "INFO")


class RedisCluster(ExitStack):
    def __init__(self, folder, shards=3):
        super().__init__()
        with ExitStack() as stack:
            self.nodes = [stack.enter_context(cluster_node(folder / f"node-{each}")) for each in range(2 * shards)]
            self._form(self.nodes[:shards], self.nodes[shards:])
            self.push(stack.pop_all())

    def _form(self, primaries, replicas):
        for index, node in enumerate(primaries):
            first, end = (SLOTS * each // len(primaries) for each in (index, index + 1))
            cluster_command(node, "ADDSLOTSRANGE", first, end - 1)
            cluster_command(node, "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                cluster_command(node, "MEET", "127.0.0.1", other.port, other.options[3])
        for primary, replica in zip(primaries, replicas, strict=True):
            wait_for(lambda: primary.id in cluster_command(replica, "NODES"), "the nodes to meet")  # noqa: B023
            cluster_command(replica, "REPLICATE", primary.id)
        wait_for(self.is_whole, "the cluster to form")

    def is_whole(self):
        """Whether every node knows a replica for each shard, and the replicas are in step."""
        return all(
            is_up(node)
            and all(len(shard) == 4 for shard in cluster_command(node, "SLOTS"))
            and node.client.info("replication").get("master_link_status", "up") == "up"
            for node in self.nodes
        )

    def view(self, node, prefix):
        """The ports of the servers of the prefix's slot, the primary first, as that node has them."""
        slot, ranges = key_slot(prefix.encode()), cluster_command(node, "SLOTS")
        return tuple(port for first, last, *shard in ranges if first <= slot <= last for _, port, *_ in shard)

    def shard(self, prefix):
        """The primary of the prefix's slot and its replica, once all nodes agree on them."""

        def agreed():
            views = {self.view(node, prefix) for node in self.nodes}
            return len(views) == 1 and len(ports := views.pop()) == 2 and ports

        by_port = {node.port: node for node in self.nodes}
        return [by_port[port] for port in wait_for(agreed, "the nodes to agree")]
