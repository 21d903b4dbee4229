"""What the survey looks for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wavegraph.embedded.demo import analyses, doubts
from wavegraph.embedded.demo.facts import Facts
from wavegraph.model.state import State


class Topic(NamedTuple):
    title: str
    analysis: Callable[[list[Facts], str], Iterator[analyses.Suspect]]
    doubt: Callable[[list[doubts.Place]], str | None]


TOPICS = {
    "tangles": Topic("Functions that are hard to follow", analyses.tangles, doubts.tangles),
    "copies": Topic("Functions that were copied", analyses.copies, doubts.copies),
    "cycles": Topic("Import cycles", analyses.cycles, doubts.cycles),
    "unused": Topic("Private functions that nothing here uses", analyses.unused, doubts.unused),
    "swallowed": Topic("Errors that vanish", analyses.swallowed, doubts.swallowed),
}


def all_facts(state: State) -> list[Facts]:
    return sorted((facts for batch in state["facts"] for facts in batch), key=lambda facts: facts["file"])
