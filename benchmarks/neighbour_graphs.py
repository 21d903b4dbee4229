"""The graphs of `benchmarks.neighbours`. Only the small runs use the queue `small`."""

import time

from benchmarks.scale_graphs import asking, chat, naps, squares, tiny  # noqa: F401  A worker serves these too.
from wavegraph import START, Graph, Limit

PERMITS = 4
shared = Limit("shared", concurrent=PERMITS)

small = Graph("small").edge(START, "double").edge("double", "add")
small.node("double", lambda state: {"out": 2 * state["n"]}, queue="small")
small.node("add", lambda state: {"out": state["out"] + 1}, queue="small", limit=shared)

huge = Graph("huge").map("fill", lambda item: f"{item}".ljust(15_000_000), over="items", key="out").edge(START, "fill")

hoard = Graph("hoard", reducers={"out": "append"}).edge(START, "fill").edge("fill", "fill")
hoard.node("fill", lambda state: {"out": [f"{len(state.get('out', ()))}".ljust(5_000_000)]}, max_visits=10)

nested = Graph("nested").map("lists", naps, over="lists", key="all", item_key="items", result_key="out")
nested.edge(START, "lists")

stranded = Graph("stranded").edge(START, "hold")
stranded.map("hold", lambda item: time.sleep(600), over="items", key="out", limit=shared)
