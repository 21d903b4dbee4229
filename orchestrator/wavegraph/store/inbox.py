"""Reading a run's inbox."""

from __future__ import annotations

from dataclasses import dataclass

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import check_format
from wavegraph.model.facts import FACT, Fact


@dataclass(frozen=True)
class Inbox:
    """What a run has been told, and no coordinator has yet acted on."""

    since: float | None
    is_cancelling: bool


def fact_of(entry: str) -> Fact:
    try:
        found, at, text = entry.split(" ", 2)
        check_format(found, "a fact in the run's inbox")
        fact = FACT.load(text)
        fact.at = float(at)
    except ValueError:
        raise DamagedRecord("a fact in the run's inbox is damaged") from None
    return fact
