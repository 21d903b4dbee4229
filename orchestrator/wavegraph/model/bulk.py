"""A bulk action: one request that coordinators apply to every run that matches a filter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from wavegraph.model.codec import Codec
from wavegraph.model.filters import RunFilter
from wavegraph.model.outbox import Topic
from wavegraph.model.requests import Requester

BulkKind: TypeAlias = Literal["retry_all", "cancel_all", "delete_all"]


@dataclass(frozen=True)
class BulkRequest:
    action: BulkKind
    filter: RunFilter
    """It has a `last_number`, so no run that is submitted later matches."""
    options: dict[str, bool]
    """The arguments of the operation: `fresh`, `undo` or `force`."""
    rate: float | None
    """The most runs a second."""
    requester: Requester
    total: int
    """How many runs matched when it was asked for."""


BULK_REQUEST: Codec[BulkRequest] = Codec(BulkRequest, "a bulk action")


@dataclass(frozen=True, slots=True)
class BulkTurn:
    """Asks for a little more of a bulk action to be done. Each turn posts the next, until the action has ended."""

    action_id: str
    number: int


BULK_TURNS: Topic[BulkTurn] = Topic("bulk", Codec(list[BulkTurn], "a turn of a bulk action"))
