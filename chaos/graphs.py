"""The kinds of run. To add one, build a graph at the top level and list it with the keys that it must end with."""

import asyncio
import os
import time

from chaos.witness import MEAN_SECONDS, abegin, stamp, testify, witnessed
from wavegraph import END, START, DoNotRetry, Graph, Limit, request_human_input

QUOTA = Limit("quota", concurrent=3)


def released(name, **options):
    """Each release is another version, with the same results."""
    return Graph(name, max_steps=50 + int(os.environ.get("CHAOS_RELEASE", "0")), **options)


def setting(key, value_of):
    return witnessed(lambda state, ctx: {key: value_of(state)})


diamond = released("diamond", reducers={"branches": "sum"}).edge(START, "split")
diamond.node("split", setting("double", lambda state: 2 * state["n"]))
diamond.node("join", setting("out", lambda state: state["double"] + state["branches"]))
for name in ("left", "middle", "right"):
    diamond.node(name, setting("branches", lambda state: 1)).edge("split", name).edge(name, "join")

loop = released("loop").edge(START, "draft").edge("draft", "review")
loop.node("draft", setting("laps", lambda state: state.get("laps", 0) + 1), max_visits=10)
loop.node("review", setting("out", lambda state: state["n"] * state["laps"]), max_visits=10)
loop.router("review", lambda state: "again" if state["laps"] < 3 else "enough", {"again": "draft", "enough": END})


@witnessed
def pay(state, ctx):
    def charge(step):
        time.sleep(MEAN_SECONDS)
        return stamp(step)

    receipts = []
    for step in ("reserve", "charge", "confirm"):
        receipts.append(ctx.step(step, charge, step))
        testify("step", ctx, saw=receipts[-1:])
    return {"receipts": receipts}


async def ship(state, ctx):
    own, labels = await abegin(state, ctx), []
    for step in ("pack", "post"):
        ctx.emit(step)
        labels.append(await ctx.astep(step, asyncio.sleep, MEAN_SECONDS, stamp(step)))
        testify("step", ctx, saw=labels[-1:])
    return {"out": state["n"] + len(state["receipts"]), "labels": labels, "by_ship": own}


journal = released("journal").edge(START, "pay").edge("pay", "ship").node("pay", pay).node("ship", ship)


@witnessed
def approve(state, ctx):
    return {"answer": request_human_input(str(state["n"]))}


def answer_to(question):
    return int(question) + 1


question = released("question").edge(START, "approve", "prepare").edge("approve", "publish").edge("prepare", "publish")
question.node("approve", approve).node("prepare", setting("ready", lambda state: 10))
question.node("publish", setting("out", lambda state: state["answer"] * state["ready"]))

nested = released("nested").edge(START, "inner", "beside").edge("inner", "total").edge("beside", "total")
nested.node("inner", loop).node("beside", setting("extra", lambda state: 5))
nested.node("total", setting("sum", lambda state: state["out"] + state["extra"]))


async def square(item, state, ctx):
    return {"square": item * item, "by": await abegin(state, ctx)}


mapped = released("mapped").edge(START, "list").edge("list", "square").edge("square", "add")
mapped.node("list", setting("items", lambda state: list(range(state["n"], state["n"] + 6))))
mapped.map("square", square, over="items", key="squares", concurrency=4)
mapped.node("add", setting("out", lambda state: [each["square"] for each in state["squares"]]))


async def call(item, state, ctx):
    began, own = time.time(), await abegin(state, ctx)
    return {"item": item, "by": own, "during": [began, time.time()]}


limited = released("limited").edge(START, "list").edge("list", "call").edge("call", "count")
limited.node("list", setting("items", lambda state: list(range(5))))
limited.map("call", call, over="items", key="calls", limit=QUOTA)
limited.node("count", setting("out", lambda state: state["n"] + sum(each["item"] for each in state["calls"])))


def transcript(n, turns):
    return [f"{n} {turn}".ljust(1_500, ".") for turn in range(turns)]


def say(state):
    return transcript(state["n"], len(state.get("said", ())) + 1)[-1:]


# Its list grows large enough to be stored in segments.
growing = released("growing", reducers={"said": "append"}).edge(START, "say")
growing.node("say", setting("said", say), max_visits=10)
growing.router("say", lambda state: len(state["said"]) < 6, {True: "say", False: END})


@witnessed
def answer(state, ctx):
    if state["fate"] == "fails":
        raise DoNotRetry("the model refuses")
    return {"log": [f"answer to {ctx.run_id}"]}


# Its runs are the turns of a series. See series.py.
chat = released("chat", reducers={"log": "append"}, carry=["log"]).edge(START, "think").edge("think", "answer")
chat.node("think", setting("seen", lambda state: len(state["log"]))).node("answer", answer)

EXPECTED = {
    "growing": lambda n: {"said": transcript(n, 6)},
    "diamond": lambda n: {"out": 2 * n + 3},
    "loop": lambda n: {"out": 3 * n, "laps": 3},
    "journal": lambda n: {"out": n + 3},
    "question": lambda n: {"out": 10 * (n + 1)},
    "nested": lambda n: {"sum": 3 * n + 5},
    "mapped": lambda n: {"out": [item * item for item in range(n, n + 6)]},
    "limited": lambda n: {"out": n + 10},
}
