"""The graphs that both releases serve in the live tests: one shape, as a plain, a typed and a pinned graph.

`unstable` is pinned too, and the release gives it another version in every process.
"""

import random
from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, Field

from tests.support.ledger import Ledger
from tests.support.release import IS_RELEASE
from wavegraph import END, START, Graph, Limit, request_human_input

CODE = "old" if IS_RELEASE else "new"
GRAPHS = ("plain", "typed", "pinned", "unstable")


class Order(BaseModel):
    ledger: str
    boxes: list[list[int]] = Field(min_length=1)
    due: date = date(2030, 1, 5)
    post: Literal["air", "sea"] = "sea"
    people: int = Field(2, ge=0)
    weights: list[list[int]] = []
    receipt: str = ""
    ok: bool = False
    each: float = 0
    ran_on: list[str] = []


class DatedOrder(Order):
    placed: datetime = datetime.now()


def approve(state, ctx):
    """Starts again once it is answered, so a journal that was lost shows as a second charge in the ledger."""
    receipt = ctx.step("charge", lambda: f"charge {Ledger.of(state).note(ctx.run_id)}")
    return {"receipt": receipt, "ok": request_human_input("Ship it?", schema=bool, timeout=3600), "ran_on": [CODE]}


def share(state):
    if Ledger.of(state).is_open("outage"):
        raise ConnectionError("the bank is away")
    return {"each": sum(map(sum, state["weights"])) / state["people"], "ran_on": [CODE]}


def _shop(name, **options):
    box = Graph("box").edge(START, "weigh")
    box.map("weigh", lambda item: item * 10, over="box", key="weight", limit=Limit("scales", concurrent=2))
    graph = Graph(name, reducers={"ran_on": "append"}, **options).node("pick", lambda state: {"ran_on": [CODE]})
    graph.map("pack", box, over="boxes", key="weights", item_key="box", result_key="weight")
    graph.node("approve", approve).node("share", share)
    return graph.edge(START, "pick").edge("pick", "pack", "approve").edge("pack", "share").edge("approve", "share")


plain = _shop("plain")
typed = _shop("typed", state=Order)
pinned = _shop("pinned", pinned=True)
unstable = _shop("unstable", state=DatedOrder, pinned=True)
unstable.router("share", lambda state: "air", dict.fromkeys(random.sample(["air", "sea", "rail", "road"], 4), END))


def order(ledger):
    return {"ledger": str(ledger), "boxes": [[1, 2], [3]], "people": 2}


def assert_shipped(result):
    expected = {
        "_status": "done",
        "errors": {},
        "_waves": [["pick"], ["pack", "approve"], ["share"]],
        "weights": [[10, 20], [30]],
        "receipt": "charge 1",
        "ok": True,
        "each": 30,
    }
    assert {key: result.get(key) for key in expected} == expected, result
