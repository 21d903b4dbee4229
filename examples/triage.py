"""Support triage: draft a reply from the help articles, and have a person review it if it is risky.

    python examples/triage.py file:tickets 17 open "I was charged twice and want a refund"
    python examples/triage.py file:tickets 17 reject "We are sorry for the trouble."
    python examples/triage.py file:tickets 17 approve

Each command is a new process, and the first argument may be any checkpointer's URL. `wavegraph worker
examples/triage.py` serves the same graph on a cluster. There is no model: matching words stands in for one.
"""

import asyncio
import re
import sys

from pydantic import BaseModel

from wavegraph import END, START, Graph, Runner, WavegraphError, request_human_input

ARTICLES = {
    "refund charged invoice billing": "A charge made in error is refunded to your card within five working days.",
    "password login locked": "You can reset your password from the sign-in page.",
    "delivery parcel late tracking": "Your order's page shows where the parcel is.",
}
PLEASANTRIES = {"hello", "hi", "thanks", "thank", "you", "bye"}
RISKY = {"refund", "lawyer", "chargeback"}
MOST_DRAFTS = 5


class Verdict(BaseModel):
    approve: bool
    add: str = ""
    """A sentence that the next draft should have."""


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def triage(state):
    said = words(state["message"])
    return {"is_question": not said <= PLEASANTRIES, "needs_review": bool(said & RISKY), "additions": []}


def search(state):
    found = [text for topics, text in ARTICLES.items() if words(topics) & words(state["message"])]
    return {"articles": found, "needs_review": state["needs_review"] or not found}


def synthesize(state):
    return {"draft": " ".join(state["articles"] + state["additions"]) or "We are looking into this."}


def answer(state):
    """Sets `reply` only once the draft may go out."""
    if not state["needs_review"]:
        return {"reply": state.get("draft", "Thank you for writing.")}
    return None


def review(state):
    verdict = request_human_input(f"Send this? {state['draft']}", schema=Verdict, metadata={"to": state["message"]})
    return {"verdict": verdict, "needs_review": not verdict.approve}


def revise(state):
    addition = state["verdict"]["add"]
    return {"additions": [*state["additions"], addition]} if addition else None


# The default of three visits would end a run at its third draft's approval. With these, it fails at the last draft's
# rejection, and `answer` has one visit more, to send what was approved.
support = Graph("support-triage")
support.node("triage", triage)
support.node("search", search)
support.node("synthesize", synthesize, join="any", max_visits=MOST_DRAFTS)  # "all" would wait for `revise` for ever
support.node("answer", answer, max_visits=MOST_DRAFTS + 1)
support.node("review", review, max_visits=MOST_DRAFTS)
support.node("revise", revise, max_visits=MOST_DRAFTS - 1)

support.edge(START, "triage")
support.router("triage", lambda s: "question" if s["is_question"] else "chat", {"question": "search", "chat": "answer"})
support.edge("search", "synthesize").edge("revise", "synthesize").edge("synthesize", "answer")
support.router("answer", lambda s: "review" if s["needs_review"] else "send", {"review": "review", "send": END})
support.router(
    "review", lambda s: "reject" if s["needs_review"] else "approve", {"approve": "answer", "reject": "revise"}
)


async def main(arguments):
    match arguments:
        case [url, ticket, "open", message]:
            result = await Runner.arun_graph(support, {"message": message}, url, ticket)
        case [url, ticket, "reject", addition]:
            result = await Runner.arun_graph_from_checkpoint(url, ticket, Verdict(approve=False, add=addition))
        case [url, ticket, "approve"]:
            result = await Runner.arun_graph_from_checkpoint(url, ticket, Verdict(approve=True))
        case _:
            sys.exit(__doc__)
    if result["errors"]:
        sys.exit(str(result["errors"]))
    print(result["_interrupts"][0]["question"] if result["_interrupts"] else f"Sent: {result['reply']}")


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1:]))
    except WavegraphError as error:
        sys.exit(str(error))
