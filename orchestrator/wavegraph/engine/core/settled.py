"""The settled join: a triggered node runs once nothing more is on its way to it.

Another node *blocks* a join if it may still lead there. `docs/graphs.md` gives the exact rule.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from wavegraph.engine.core.paths import reach
from wavegraph.engine.core.wiring import Wiring


class _Approach(NamedTuple):
    """The nodes from which a join can still be triggered."""

    any_lap: set[str]
    """Those with a path to the join that does not pass through the join or a node that follows it."""
    this_lap: set[str]
    """Those of them whose path does not start a loop around the join again."""
    dominators: set[str]
    """Those that every path from START to the join passes through."""


@lru_cache(maxsize=256)
def _approach(wiring: Wiring, join: str) -> _Approach:
    followers = {join} | reach(wiring.forward, [join])
    dominators = set(wiring.dominators.of(join))
    closed = followers | (dominators & reach(wiring.paths, [join]))
    return _Approach(
        any_lap=reach(wiring.paths_into, [join], through=lambda node: node not in followers),
        this_lap=reach(wiring.paths_into, [join], through=lambda node: node not in closed),
        dominators=dominators,
    )


class Blockers:
    """Which nodes block which joins before one wave. A `waiting` node is triggered, but its join is not satisfied."""

    def __init__(self, wiring: Wiring, due_or_stopped: set[str], waiting: set[str]) -> None:
        self._wiring = wiring
        self._due_or_stopped = due_or_stopped
        self._waiting = waiting

    def last_nodes_before(self, join: str) -> list[str]:
        """The last node before `join` on each path from a node that blocks it. If there is none, the join may run."""
        if not self._due_or_stopped and len(self._waiting) == 1:  # The join is the only node left.
            return []
        approach = _approach(self._wiring, join)
        blockers = [node for node in self._waiting if node in self._region(node, join)]
        blocked_in_turn = self._blocked_by(join) if blockers else set()
        blockers = [node for node in blockers if node not in blocked_in_turn]  # Both would wait for ever.

        on_a_path = self._downstream(self._due_or_stopped & approach.any_lap, approach.any_lap)
        for blocker in blockers:
            on_a_path |= self._downstream({blocker}, self._region(blocker, join))
        return sorted(on_a_path.intersection(self._wiring.paths_into[join]))

    def _region(self, waiter: str, join: str) -> set[str]:
        """Where `waiter` must be to block the join. A path through the next lap counts only if every lap passes it."""
        approach = _approach(self._wiring, join)
        return approach.any_lap if waiter in approach.dominators else approach.this_lap

    def _blocked_by(self, join: str) -> set[str]:
        """The waiting nodes that `join` blocks, directly or through others."""
        blocked: set[str] = set()
        frontier = [join]
        while frontier:
            blocker = frontier.pop()
            found = {node for node in self._waiting - blocked if blocker in self._region(blocker, node)}
            blocked |= found
            frontier += found
        return blocked

    def _downstream(self, blockers: set[str], region: set[str]) -> set[str]:
        return blockers | reach(self._wiring.paths, blockers, through=region.__contains__)
