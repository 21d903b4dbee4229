"""How much a plan may read and do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PlanLimits:
    characters: int = 20_000_000
    nodes: int | None = None
    """`None` is as many as a graph may have."""
    arrows: int = 200_000
    depth: int = 30
    """How deeply subgraphs and other boxes may be nested."""
    visits: int = 100_000
    """After this many visits, the plan of a run that has not ended is cut short."""
    explored: int = 4_000
    """The visits that exploring the routers' choices may take, for each graph and subgraph."""
    seconds: float | None = None


OWN = PlanLimits()
UNTRUSTED = PlanLimits(characters=20_000, nodes=200, arrows=1_000, visits=2_000, seconds=3)
