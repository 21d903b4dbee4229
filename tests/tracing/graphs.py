from opentelemetry import trace

from tests.support.ledger import Ledger
from wavegraph import END, START, Graph


def flaky(state, ctx):
    if ctx.attempt == 1:
        raise ValueError(f"cannot use {state['secret']}")


async def fetch(state):
    with trace.get_tracer(__name__).start_as_current_span("own span"):
        return {"fetched": state["secret"]}


def broken(state):
    raise KeyError(state["secret"])


def gated(state):
    Ledger.of(state).note("gated")
    Ledger.of(state).pass_through("gated")


inner = Graph("inner").node("fetch", fetch).edge(START, "fetch")

traced = Graph("traced")
traced.node("flaky", flaky, retries=1, backoff=0).node("research", inner).node("mend")
traced.node("broken", broken, on_error="mend").map("each", lambda item: item, over="items", key="same")
traced.edge(START, "flaky").edge("flaky", "research", "broken", "each")
traced.router("mend", lambda state: "fine", {"fine": END})

interrupted = Graph("interrupted").node("gated", gated).ask("approve", "Publish {secret}?", key="ok").node("last")
interrupted.edge(START, "gated").edge("gated", "approve").edge("approve", "last")

failing = Graph("failing").node("flaky", flaky).edge(START, "flaky")

calling = Graph("calling").node("call", lambda state, ctx: ctx.call("inner") and None).edge(START, "call")
