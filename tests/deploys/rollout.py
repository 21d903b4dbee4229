"""The protocol's rig, with workers that come and go and a coordinator that migrates."""

from tests.protocol.rig import LEASE, Rig
from wavegraph import END, START, Graph, request_human_input
from wavegraph.coordinator.jobs.migration import Migrator
from wavegraph.store.members import Member, Members

GRACE = 60


def order(release, *, asker="approve", **options):
    """Each release is a version of its own, and signs what it does."""
    graph = Graph("order", max_steps=50 + release, **options).edge(START, "pick").edge("pick", asker)
    graph.node("pick", lambda state: {"picked": release})
    graph.node(asker, lambda state: {"ok": request_human_input("Ship it?")})
    return graph.node("ship", lambda state: {"shipped": release}).edge(asker, "ship").edge("ship", END)


class Rollout(Rig):
    def __init__(self, url):
        super().__init__(url)
        self.cluster = self.client._cluster
        self.migrator = Migrator(self.database, GRACE, LEASE)
        self.workers = []

    def serve(self, *graphs):
        """Start a worker. Returns the version of its first graph."""
        versions = {graph.name: self.publish(graph) for graph in graphs}
        self.workers.append(Member("worker", graphs=versions))
        self._beat()
        return versions[graphs[0].name]

    def stop(self, count=None):
        """The oldest workers, or all."""
        for worker in self.workers[:count]:
            Members(self.database).leave(worker)
        del self.workers[:count]

    def deploy(self, *graphs):
        self.stop()
        return self.serve(*graphs)

    def paused(self, graph, state=None, **options):
        run, *sends = self.start(graph, state, **options)
        assert self.finish(run, *sends)["_status"] == "paused"
        return run

    def live(self, seconds=LEASE + GRACE + 10):
        """Let time pass with all at work but the nodes. Returns what was sent, leaving out what was sent again."""
        sends = []
        for _ in range(seconds // 2):
            self.database.time += 2
            self._beat()
            while self.migrator.move_orphans():
                pass
            self.coordinator.sweep(LEASE, lost_after=1e10)
            sends += self._take_sends()
        return sends

    def moves(self, run):
        return [(event.from_version, event.to_version) for event in self.events(run, "graph_migrate")]

    def _beat(self):
        for worker in self.workers:
            Members(self.database).beat(worker, LEASE)
