"""A series: runs of one graph that go one at a time, in the order in which they were accepted."""

from __future__ import annotations

from typing import Literal, TypeAlias

from wavegraph.exceptions import RunConflict

IfBusy: TypeAlias = Literal["queue", "reject", "replace"]
"""What a new run does if its series has runs that have not ended: wait behind them, give up, or cancel them."""

REPLACED = "replaced"
"""The id of the request that cancels a run because a later one has replaced it."""


class SeriesBusy(RunConflict):
    """A series refused a run because of `if_busy="reject"`, or because its queue is full. Nothing was stored."""
