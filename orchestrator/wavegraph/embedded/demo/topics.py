"""What the survey looks for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wavegraph.embedded.demo import analyses, reviews
from wavegraph.embedded.demo.facts import Facts
from wavegraph.model.state import State


class SurveyTopic(NamedTuple):
    title: str
    analysis: Callable[[list[Facts], str], Iterator[analyses.Suspect]]
    review: Callable[[list[reviews.Location]], str | None]


TOPICS = {
    "tangles": SurveyTopic("Functions that are hard to follow", analyses.tangles, reviews.tangles),
    "copies": SurveyTopic("Functions that were copied", analyses.copies, reviews.copies),
    "cycles": SurveyTopic("Import cycles", analyses.cycles, reviews.cycles),
    "unused": SurveyTopic("Private functions that nothing here uses", analyses.unused, reviews.unused),
    "swallowed": SurveyTopic("Errors that vanish", analyses.swallowed, reviews.swallowed),
}


def all_facts(state: State) -> list[Facts]:
    return sorted((facts for batch in state["facts"] for facts in batch), key=lambda facts: facts["file"])
