"""The survey as a graph.

    split → parse (a map) → five analyses → shortlist → review → report
                                                ↑─ revise ─┘

The analyses rank suspects, `shortlist` takes the worst few of each kind, and `review` reads their source. What it
dismisses leaves a gap in the shortlist, which the next lap fills from further down.
"""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path

from wavegraph.embedded.demo.analyses import Suspect
from wavegraph.embedded.demo.facts import Facts, facts_of
from wavegraph.embedded.demo.report import write_report
from wavegraph.embedded.demo.reviews import Location
from wavegraph.embedded.demo.topics import TOPICS, all_facts
from wavegraph.graph import Graph
from wavegraph.model.state import State
from wavegraph.model.topology import END, START
from wavegraph.nodes.context import Context

LAPS = 4

_BATCHES = 12
_SHOWN = 4


def split(state: State) -> State:
    files = state["files"]
    return {"batches": [files[start::_BATCHES] for start in range(min(len(files), _BATCHES))]}


def parse(batch: list[str], state: State, ctx: Context) -> list[Facts]:
    """The middle batch waits while the file `gate` exists. So the demo's kill always comes in mid-wave."""
    is_held = "gate" in state and ctx.item == len(state["batches"]) // 2
    ctx.emit({"files": len(batch), "held": is_held})
    while is_held and Path(state["gate"]).exists():
        time.sleep(0.01)
    return [facts_of(state["root"], file) for file in batch]


def analyse(topic: str, state: State) -> State:
    suspects = TOPICS[topic].analysis(all_facts(state), state["root"])
    return {topic: sorted(suspects, key=lambda each: (-each["weight"], each["places"]))}


def shortlist(state: State) -> State:
    """For each topic, the ranks to review next. The more were dismissed, the further down it reaches."""
    ranks = {}
    for topic in TOPICS:
        verdicts = state.get("verdicts", {}).get(topic, [])
        gaps = _SHOWN - verdicts.count(None)
        wanted = max(gaps, len(verdicts) - verdicts.count(None)) if gaps > 0 else 0
        ranks[topic] = list(range(len(verdicts), min(len(verdicts) + wanted, len(state[topic]))))
    return {"shortlist": ranks}


def review(state: State) -> State:
    """A verdict is the reason to dismiss the suspect of that rank, or `None` if it stands."""

    def judge(topic: str, suspect: Suspect) -> str | None:
        return TOPICS[topic].review([Location.read(state["root"], *place) for place in suspect["places"][:_SHOWN]])

    earlier = state.get("verdicts", {})
    return {
        "verdicts": {
            topic: [*earlier.get(topic, []), *(judge(topic, state[topic][rank]) for rank in ranks)]
            for topic, ranks in state["shortlist"].items()
        }
    }


def decide(state: State, ctx: Context) -> str:
    has_gaps = any(shortlist(state)["shortlist"].values())
    return "revise" if has_gaps and ctx.visit < LAPS else "accept"


def report(state: State) -> State:
    return {"report": write_report(state, _SHOWN)}


survey = Graph("survey")
survey.node("split", split).edge(START, "split").edge("split", "parse")
survey.map("parse", parse, over="batches", key="facts").edge("parse", *TOPICS)
for name in TOPICS:
    survey.node(name, partial(analyse, name)).edge(name, "shortlist")
survey.node("shortlist", shortlist, max_visits=LAPS).edge("shortlist", "review")
survey.node("review", review, max_visits=LAPS).router("review", decide, {"revise": "shortlist", "accept": "report"})
survey.node("report", report).edge("report", END)
