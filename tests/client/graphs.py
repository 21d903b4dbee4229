"""The graphs that the tests of the client and of the commands submit."""

from typing import Literal
from uuid import uuid4

from pydantic import BaseModel

from tests.support.ledger import Ledger
from wavegraph import END, START, Cache, Graph, Limit, request_human_input


def chain(name, *nodes, **options):
    graph, before = Graph(name, **options), START
    for node, body, *rest in nodes:
        graph.node(node, body, **dict(*rest)).edge(before, node)
        before = node
    return graph


def nothing(state):
    return None


def gated(state, ctx):
    Ledger.of(state).note(ctx.node, ctx.run_id)
    Ledger.of(state).pass_through("go")
    return {ctx.node: True}


def noted(state, ctx):
    Ledger.of(state).note(ctx.node, ctx.idempotency_key)
    return {ctx.node: state.get("text", "") * 100}


def fragile(state, ctx):
    Ledger.of(state).note(ctx.node, ctx.idempotency_key)
    if not (state.get("mended") or Ledger.of(state).is_open("mended")):
        raise ValueError("out of ink")
    return {"printed": True, "had_key": "_key" in state}


def boom(state):
    raise RuntimeError(state.get("message", "boom"))


def chatter(state, ctx):
    for number in range(state["words"]):
        ctx.emit(number)
        if number == state["words"] // 2:
            Ledger.of(state).pass_through("go")


class Order(BaseModel):
    topic: str
    copies: int = 1


class Verdict(BaseModel):
    choice: Literal["approve", "reject"]
    stars: int
    note: str | None = None


double = chain("double", ("double", lambda state: {"n": state["n"] * 2}))
typed = chain("typed", ("count", lambda state: {"copies": state["copies"] + 1}), state=Order)
slow = chain("slow", ("wait", gated, {"timeout": 500}))
press = chain("press", ("draft", noted), ("print", fragile), ("bind", noted))
talk = chain("talk", ("talk", chatter))
resting = chain("resting", ("call", boom, {"retries": 2, "backoff": 200}))
narrow = chain("narrow", ("wait", gated, {"queue": "narrow"}))
metered = chain("metered", ("wait", gated, {"limit": Limit("api", concurrent=1, rate="500/m", per="tenant")}))
painter = chain("painter", ("paint", nothing, {"queue": "gpu"}))
rescued = chain("rescued", ("charge", boom, {"on_error": "refund"})).node("refund", nothing)
nested = chain("nested", ("outer", chain("middle", ("inner", press))))
nested_slow = chain("nested_slow", ("outer", slow))

approval = Graph("approval").ask("approve", "Publish {title}?", key="ok", schema=bool).edge(START, "approve")
chat = Graph("chat", reducers={"said": "append"}, carry=["said"]).edge(START, "count")
chat.node("count", lambda state: {"said": [len(state["said"])]})
booking = Graph("booking").node("book", lambda state: None, undo=lambda state: None).edge(START, "book")
booking.ask("confirm", "Keep it?", key="ok").edge("book", "confirm").on_end(lambda result: None)
review = chain("review", ("review", lambda state: {"verdict": request_human_input("Well?", schema=Verdict)}))
pair = Graph("pair").edge(START, "name", "age").ask("name", "Name?", key="name", schema=str)
pair.ask("age", "Age?", key="age", schema=int, timeout=600, default=0)
survey = Graph("survey").map("ask", lambda item, state: request_human_input(f"{item}?"), over="items", key="out")
survey.edge(START, "ask")

clash = Graph("clash").node("a", lambda state: {"k": 1}).node("b", lambda state: {"k": 2}).edge(START, "a", "b")

stall = Graph("stall").node("classify").node("a", nothing).node("b", nothing).node("edit", nothing)
stall.edge(START, "classify").router("classify", lambda state: "a", {"a": "a", "b": "b"})
stall.edge("a", "edit").edge("b", "edit")
nested_stall = chain("nested_stall", ("outer", stall))

spin = chain("spin", ("lap", nothing)).router("lap", lambda state: "again", {"again": "lap", "done": END})
laps = chain("laps", ("lap", lambda state: {"n": state["n"] + 1}, {"max_visits": 10**6}), max_steps=10**6)
laps.router("lap", lambda state: "done" if state["n"] >= state["until"] else "again", {"again": "lap", "done": END})

inverse = Graph("inverse").map("invert", lambda item, state: 1 / item, over="items", key="out").edge(START, "invert")
batch = Graph("batch").map("each", slow, over="items", key="out", item_key="item", concurrency=2).edge(START, "each")

# A join that waits across waves, a loop through a router, a handled failure and a settled join.
maze = Graph("maze").edge(START, "a", "b").edge("a", "join").edge("b", "c").edge("c", "join").edge("join", "check")
for name in ("a", "b", "c", "join", "check", "fix", "sorry"):
    maze.node(name, lambda state, ctx: {ctx.node: [ctx.visit, sorted(state["errors"]), sorted(state)]})
maze.node("risk", boom, on_error="sorry").node("close", nothing, join="settled").edge("a", "risk")
maze.router("check", lambda state: "fix" if state["check"][0] < 3 else "close", {"fix": "fix", "close": "close"})
maze.edge("fix", "check").edge("sorry", "close")


def choose(state):
    if not state.get("mended"):
        raise ValueError(f"saw {sorted(state)} {state['log']} {state['own'][:4]} {state['shared']} {state['errors']}")
    return "sibling" in state or "later" in state


forked_router = Graph("forked_router", reducers={"log": "append"}).edge(START, "pick", "beside")
forked_router.edge("beside", "after")
forked_router.node("pick", lambda state: {"own": "long" * 200, "log": ["pick"]})
forked_router.node("beside", lambda state: {"sibling": 1, "shared": "new", "log": ["beside"]})
forked_router.node("after", lambda state: {"later": 1}).node("blind")
forked_router.router("pick", choose, {True: END, False: "blind"})


def await_payments(state, ctx):
    return {"paid": [ctx.receive("paid", match=state.get("key")).value for _ in range(state.get("count", 1))]}


payments = Graph("payments").node("wait", await_payments).edge(START, "wait")
delegate = chain("delegate", ("call", lambda state, ctx: {"n": ctx.call("double", {"n": state["n"]})["n"]}))
cached = Graph("cached").node("draw", lambda state: {"lot": uuid4().hex}, cache=Cache([])).edge(START, "draw")
