"""How much a coordinator does for one run, and for one batch of runs, before it turns to the others."""

from __future__ import annotations

import math
from typing import NamedTuple

from wavegraph.store.steps import MOST_FACTS


class Budget(NamedTuple):
    facts: int
    """The most facts that one step takes from the inbox."""
    work: float
    """Once a step has begun this many nodes and items, it holds the rest back. See `engine/nested/bound.py`."""
    seconds: float
    """For about this long a batch of runs is stepped, and a delivery of the outbox takes further messages."""


SHARED = Budget(facts=100, work=32, seconds=0.01)
"""A coordinator's. Smaller steps would spend over a tenth of a map's CPU time on reading, committing and callbacks."""

WIDE = Budget(facts=MOST_FACTS, work=math.inf, seconds=math.inf)
"""For a caller that keeps no other run waiting: a map's whole window fits in one step."""

MOST_RUNS = 50
"""In one batch. More would save little, and all wait for the supervisor if their coordinator dies."""


class Room:
    """How many runs to take for the next batch: as many as would have fitted in the last.

    A run that is taken and gets no step has been read in vain, and has to be put back.
    """

    def __init__(self, seconds: float) -> None:
        self.runs = MOST_RUNS
        self._seconds = seconds

    def note(self, steps: int, seconds: float, *, is_cut_short: bool) -> None:
        """A batch has taken so long for so many steps."""
        if not steps:
            self.runs = min(2 * self.runs, MOST_RUNS)
            return
        fit = steps * self._seconds / max(seconds, 1e-9)
        self.runs = max(int(min(fit, steps if is_cut_short else MOST_RUNS)), 1)
