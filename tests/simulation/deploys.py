"""The same world, but new versions of the graphs are rolled out among the faults, and a worker has only one of them."""

import json
from contextlib import suppress

from tests.simulation.fleet import LEASE, Fleet
from tests.simulation.graphs import NAMES, random_graph
from tests.simulation.world import World
from wavegraph import ResultTimeout
from wavegraph.client import migration
from wavegraph.coordinator.jobs.migration import Migrator
from wavegraph.store.catalog import Catalog
from wavegraph.store.members import Member

_GRACE = LEASE
_DEPLOYS = 3


class DeployingFleet(Fleet):
    def __init__(self, database, random):
        super().__init__(database, random)
        self.deployed = []
        """The programs that a worker would start with now."""
        self._workers = []
        self._migrator = Migrator(database, _GRACE, LEASE)

    def roll_out(self, deployed):
        """One worker at a time, so that old and new overlap."""
        self.deployed = deployed
        old, self._workers = self._workers, []
        for process in old:
            if not process.is_killed:
                self._kill(process)
                self.scheduler.sleep(self.random.uniform(0, LEASE))

    def _describe_worker(self, name, process):
        self._workers.append(process)
        programs = {program.topology.version: program for program in self.deployed}
        graphs = {program.topology.name: version for version, program in programs.items()}
        self.programs |= programs
        return Member("worker", name, graphs), programs

    def _serves(self, member, queue):
        return any(version in queue for version in member.graphs.values())

    def _beat(self, member, leases, slots):
        for version in member.graphs.values():
            Catalog(self.database).publish(self.programs[version].topology)
        super()._beat(member, leases, slots)

    def _sweep(self, advancer):
        super()._sweep(advancer)
        self._migrator.move_orphans()

    def _around(self, name, arguments, run):
        reply = super()._around(name, arguments, run)
        if name == "commit" and reply is not None:
            for event in map(json.loads, arguments["events"]):
                if event["type"] == "graph_migrate" and "request" not in event:
                    self.happened["move a run on request" if event["requested"] else "move a run"] += 1
        return reply


class DeployingWorld(World):
    fleet_kind = DeployingFleet

    def play(self):
        self.fleet.deployed = self._programs(0)
        self.fleet.scheduler.spawn("operator", self._deploy)
        super().play()

    def _programs(self, number):
        fleet = self.fleet
        return [
            fleet.compile(random_graph(name, f"{self.seed} {name}", fleet, number, may_compose=fleet.may_compose))
            for name in NAMES
        ]

    def _deploy(self):
        """Some deploys are roll-backs."""
        for number in range(1, _DEPLOYS + 1):
            self.fleet.scheduler.sleep(self.random.uniform(0.5, 4))
            self.fleet.roll_out(self._programs(self.random.choice([number, number, 0])))
            if self.random.random() < 0.4:
                with suppress(ResultTimeout):
                    migration.migrate(self.client._cluster, None, [], unpin=False, timeout=0)
