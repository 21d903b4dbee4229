"""The graphs of `benchmarks.scale`."""

import time

from wavegraph import END, START, Graph

squares = Graph("squares").map("square", lambda item: item * item, over="items", key="out").edge(START, "square")

naps = Graph("naps").map("nap", lambda item: time.sleep(0.05), over="items", key="out").edge(START, "nap")

tiny = Graph("tiny").node("double", lambda state: {"out": 2 * state["n"]}).edge(START, "double")

asking = Graph("asking").node("draft", lambda state: {"title": f"Order {state['n']}"})
asking.ask("approve", "Publish {title}?", key="ok", schema=bool).edge(START, "draft").edge("draft", "approve")

# Appends 1 kB a wave until it has `until` entries. With `pauses`, it asks a question before each.
chat = Graph("chat", max_steps=10**6, reducers={"said": "append"}).edge(START, "say").edge("wait", "say")
chat.node("say", lambda state: {"said": [f"{len(state.get('said', ()))}".ljust(1_000, ".")]}, max_visits=10**6)
chat.ask("wait", "Go on?", key="ok", max_visits=10**6)
chat.router(
    "say",
    lambda state: "end" if len(state["said"]) >= state["until"] else "wait" if state["pauses"] else "say",
    {"say": "say", "wait": "wait", "end": END},
)

# Counts to `until`, and then asks how far to go on.
loop = Graph("loop", max_steps=10**6).edge(START, "count")
loop.node("count", lambda state: {"n": state["n"] + 1}, max_visits=10**6)
loop.router("count", lambda state: state["n"] < state["until"], {True: "count", False: "rest"})
loop.ask("rest", "How far?", key="until", schema=int, max_visits=10**6)
loop.router("rest", lambda state: state["until"] > 0, {True: "count", False: END})
