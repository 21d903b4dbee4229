"""Cached nodes whose equal items miss at the same moment, among the faults, while someone clears the cache."""

from random import Random

import pytest

from tests.simulation.fleet import Fleet
from tests.simulation.graphs import NAMES, NODE_LIMITS
from tests.simulation.world import CHOSEN_SEEDS, World, simulate
from wavegraph import START, Cache, Graph
from wavegraph.model.requests import Requester

SEEDS = CHOSEN_SEEDS or range(8)
MUST_HAPPEN = {"compare a result": 4, "hit the cache": 15, "miss the cache": 15, "clear an entry": 1}
LONGEST_TTL = 5


class UpgradingFleet(Fleet):
    def stop_faults(self):
        """Also complete the upgrade, since the previous release leaves these runs to a newer process."""
        self._featured = set(NAMES)
        super().stop_faults()


class CachingWorld(World):
    fleet_kind = UpgradingFleet

    def _graph(self, name, environment):
        random = Random(f"{self.seed} {name}")
        limit, ttl = random.choice([None, *NODE_LIMITS]), random.choice([0.5, LONGEST_TTL])

        def double(item, state, ctx):
            ctx.step("effect", environment.effect, "effect")
            environment.work()
            return [2 * item, state]

        options = {
            "over": "repeated",
            "cache": Cache(["tenant"], ttl),
            "limit": limit if environment.is_simulated else None,
        }
        graph = Graph(name).node(
            "repeat", lambda state: {"repeated": state["items"][:2] * 3}, cache=Cache(["items"], ttl)
        )
        return graph.map("double", double, key="doubled", **options).edge(START, "repeat").edge("repeat", "double")

    def _start_users(self):
        super()._start_users()
        self.fleet.scheduler.spawn("clearer", self._clear)

    def _clear(self):
        while self.fleet.is_faulty:
            self.fleet.scheduler.sleep(self.random.uniform(0, 3))
            cleared = self.client._cluster.cache.clear(self.random.choice(NAMES), None, Requester())
            self.fleet.happened["clear an entry"] += cleared

    def _check_nothing_is_left(self):
        self._until(lambda: False, LONGEST_TTL + 3)
        super()._check_nothing_is_left()
        left = [key for key in self.database.contents() if key.startswith("cache") and key != "cache:cleared"]
        self.require(not left, f"expired entries have left {left}")


@pytest.mark.parametrize("seed", SEEDS)
def test_cached_nodes_survive_every_fault(redis_server, tmp_path, happened, seed):
    happened.update(simulate(redis_server.url, seed, tmp_path, kind=CachingWorld).fleet.happened)
