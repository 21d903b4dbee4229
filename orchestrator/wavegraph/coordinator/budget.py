"""How much a coordinator does for one run before it turns to the others."""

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
    """After this long, a sweep takes no further run, and a delivery of the outbox no further message."""


SHARED = Budget(facts=100, work=32, seconds=0.01)
"""A coordinator's. Smaller steps would spend over a tenth of a map's CPU time on reading, committing and callbacks."""

WIDE = Budget(facts=MOST_FACTS, work=math.inf, seconds=math.inf)
"""For a caller that keeps no other run waiting: a map's whole window fits in one step."""
