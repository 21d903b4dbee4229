"""A cluster without processes: the test makes each call of a coordinator or a worker itself, in the order it wants."""

import json

from tests.protocol.steering import SteeredDatabase
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer
from wavegraph.graph.builder import program_of
from wavegraph.model.facts import Emitted, Journalled, Succeeded
from wavegraph.store.catalog import Catalog
from wavegraph.store.leases import Lease, Leases
from wavegraph.store.retention import Retention
from wavegraph.store.steps import Steps, Turn
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask

LEASE = 10


def parallel(*names, graph="g", fn=lambda state: None, **options):
    built = Graph(graph).edge(START, *names)
    for name in names:
        built.node(name, fn, **options)
    return built


def queue_key(database, send):
    return database.key("queue", f"{send.queue}/{send.priority}" if send.priority else send.queue)


def snapshot(rig):
    """Returns a function that takes Redis back to now."""
    keys = rig.redis.keys("*")
    for key in keys:
        rig.redis.copy(key, key, destination_db=1)

    def roll_back():
        rig.redis.swapdb(0, 1)

    return roll_back


class ClaimedTask:
    """One worker's claim of one task."""

    def __init__(self, rig, send, worker):
        self.leases = Leases(rig.database, worker, LEASE)
        self.lease = Lease(send.uid, send.task_id)
        self.claim = self.leases.claim(self.lease).result()
        self.reports = 0

    def __bool__(self):
        return self.claim is not None

    def report(self, report):
        report.work, report.task_id = self.claim.work, self.lease.task_id
        self.reports += 1
        return self.leases.report(self.lease, self.reports, report, {}, {}).result()

    def succeed(self, **output):
        return self.report(Succeeded(output={key: json.dumps(value) for key, value in output.items()}))

    def journal(self, name):
        return self.report(Journalled(name=name, value="1"))

    def emit(self):
        return self.report(Emitted(data="1"))

    def renew(self, verdict="alive"):
        """Whether it may go on."""
        return self.leases.renew({self.lease.token: verdict}) == []

    @property
    def limiter(self):
        return self.leases.limiter(self.lease)


class Rig:
    def __init__(self, url):
        self.database = SteeredDatabase(url)
        self.redis, self.key = self.database.redis, self.database.key
        self.client = self.database.client()
        self.steps = Steps(self.database)
        self.retention = Retention(self.database)
        self.programs = {}
        self.sends = []
        """Dispatched, and in no queue unless the test puts them there."""
        self.coordinator = Advancer(self.database, self.sends.extend)

    def publish(self, graph):
        program = program_of(graph)
        self.programs[program.topology.version] = program
        self.database.time += 0.001
        Catalog(self.database).publish(program.topology)
        return program.topology.version

    def submit(self, graph, state=None, **options):
        self.publish(graph)
        return self.client.submit(graph, state, **options)

    def start(self, graph, state=None, **options):
        """The run, and the messages of its first wave."""
        run = self.submit(graph, state, **options)
        return run, *self.advance(run)

    def advance(self, run):
        self.coordinator.advance(run._uid)
        return self._take_sends()

    def read(self, run):
        """What a coordinator reads in order to step the run."""
        self.steps.read([turn := Turn(run._uid)])
        return self.steps.reading(turn)

    def deliver(self):
        """Give the outbox's messages to their handlers. `advance` leaves them there, and `wait` delivers them too."""
        while self.coordinator.relay.deliver():
            pass

    def wait(self, seconds, renewing=(), lost_after=1):
        """Let time pass while a coordinator sweeps. Returns what it has sent."""
        end = self.database.time + seconds
        while True:
            for claimed in renewing:
                claimed.renew()
            self.coordinator.sweep(LEASE, lost_after)
            if self.database.time >= end:
                return self._take_sends()
            self.database.time = min(self.database.time + 1, end)

    def outlast_lease(self):
        """Until the sweep has found the leases overdue, but before any run has been advanced for it."""
        for _ in range(LEASE + 1):
            self.database.time += 1
            self.steps.sweep(LEASE)

    def claim(self, send, worker="worker"):
        return ClaimedTask(self, send, worker)

    def perform(self, send):
        """Really run the node."""
        leases = Leases(self.database, "worker", LEASE)
        return NodeTask(self.database, leases, self.programs, Threads())(send.uid, send.task_id)

    def finish(self, run, *sends):
        """Perform these and whatever follows. Returns the result."""
        waiting = [*sends, *self.advance(run)]
        while waiting:
            self.perform(waiting.pop(0))
            waiting += self.advance(run)
        return run.result(0)

    def enqueue(self, *sends):
        for send in sends:
            self.redis.lpush(queue_key(self.database, send), json.dumps({"headers": {"stamp": send.stamp}}))

    def lose_replies(self, meanwhile=lambda: None):
        """From now on each script runs twice, and its caller sees only the second reply."""

        def twice(name, arguments, run):
            run()
            del self.database.around
            meanwhile()
            self.database.around = twice
            return run()

        self.database.around = twice

    def before(self, script, interruption):
        """Once, just before that script next runs."""

        def around(name, arguments, run):
            if name == script:
                del self.database.around
                interruption()
            return run()

        self.database.around = around

    def events(self, run, kind):
        events = self.client._cluster.runs.events(run._uid, 0).events
        return [event for event in events if event.type == kind]

    def _take_sends(self):
        sends, self.sends[:] = self.sends[:], []
        return sends
