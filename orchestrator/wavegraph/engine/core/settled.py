"""The settled join: a fed node runs once nothing more is on its way to it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from wavegraph.engine.core.paths import reach
from wavegraph.engine.core.wiring import Wiring


class _Approach(NamedTuple):
    """The nodes from which a join can still be fed."""

    any_lap: set[str]
    this_lap: set[str]
    dominators: set[str]


@lru_cache(maxsize=256)
def _approach(wiring: Wiring, join: str) -> _Approach:
    sequel = {join} | reach(wiring.forward, [join])
    dominators = set(wiring.dominators.of(join))
    closed = sequel | (dominators & reach(wiring.paths, [join]))
    return _Approach(
        any_lap=reach(wiring.paths_into, [join], through=lambda node: node not in sequel),
        this_lap=reach(wiring.paths_into, [join], through=lambda node: node not in closed),
        dominators=dominators,
    )


class Holds:
    """Who holds whom before one wave. `firm` nodes are due or stopped; `waiting` ones are fed but not due."""

    def __init__(self, wiring: Wiring, firm: set[str], waiting: set[str]) -> None:
        self._wiring = wiring
        self._firm = firm
        self._waiting = waiting

    def last_nodes_before(self, join: str) -> list[str]:
        """The last node before `join` on each path that holds it. With none, it may run."""
        if not self._firm and len(self._waiting) == 1:  # it is alone, so there is no need to search the graph
            return []
        approach = _approach(self._wiring, join)
        holders = [node for node in self._waiting if node in self._region(node, join)]
        held_in_turn = self._held_by(join) if holders else set()
        holders = [node for node in holders if node not in held_in_turn]  # waiting nodes do not deadlock

        on_a_path = self._downstream(self._firm & approach.any_lap, approach.any_lap)
        for holder in holders:
            on_a_path |= self._downstream({holder}, self._region(holder, join))
        return sorted(on_a_path.intersection(self._wiring.paths_into[join]))

    def _region(self, waiter: str, join: str) -> set[str]:
        """A waiting node cannot hold a join by way of the next lap, unless every lap has to pass it."""
        approach = _approach(self._wiring, join)
        return approach.any_lap if waiter in approach.dominators else approach.this_lap

    def _held_by(self, join: str) -> set[str]:
        """The waiting nodes that `join` holds, directly or through others."""
        held: set[str] = set()
        frontier = [join]
        while frontier:
            holder = frontier.pop()
            found = {node for node in self._waiting - held if holder in self._region(holder, node)}
            held |= found
            frontier += found
        return held

    def _downstream(self, holders: set[str], region: set[str]) -> set[str]:
        return holders | reach(self._wiring.paths, holders, through=region.__contains__)
