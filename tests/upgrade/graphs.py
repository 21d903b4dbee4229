"""The graphs of the stored samples. Their shapes must not change, since the samples hold runs of them.

The processes that write the samples have a scratch folder in `WRITING`. In those, nodes hang or fail where a sample is
to stop, and sign their work "before". Anywhere else they succeed and sign "after", so a result shows what ran again.
"""

import os
import time
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from tests.support.ledger import Ledger
from wavegraph import START, Graph, Limit, request_human_input

IS_WRITING = "WRITING" in os.environ
NOW = "before" if IS_WRITING else "after"

VALUE = {"z": "a\0b", "big": 2**80, "text": "é" * 80}

SOON = 20
"""The seconds of a timer that is pending when a sample is written, and overdue when it is opened."""
NEVER = 100 * 365 * 86_400


def hang(ctx):
    if IS_WRITING:
        ctx.emit("busy")
        while not ctx.cancelled:
            time.sleep(0.05)


def fail():
    if IS_WRITING:
        raise ConnectionError("the printer is down")


def signing(key):
    return lambda state: {key: NOW}


def charge(state, ctx):
    """Journals a step, and then does what `state["then"]` says."""
    output = {"receipt": ctx.step("charge", lambda: NOW), "charged": NOW}
    match state.get("then"):
        case "fail":
            fail()
        case "hang":
            hang(ctx)
        case "await gate":
            ctx.emit("busy")
            Ledger(os.environ["WRITING"]).pass_through("gate")
        case "ask":
            output["ok"] = request_human_input("Go on?", schema=bool, timeout=NEVER, metadata={"desk": 7})
        case "ask twice":
            output["ok"] = [request_human_input(text, schema=bool) for text in ("Go on?", "Are you sure?")]
        case "ask briefly":
            output["ok"] = request_human_input("Go on?", timeout=SOON, default="nobody said")
    return output


def ship(state):
    return {"shipped": NOW, "log": ["ship"]} | ({"token_length": len(state["_token"])} if "_token" in state else {})


def _order(name, graph_options=None, **charge_options):
    payment = Graph("payment").node("charge", charge, **charge_options).edge(START, "charge")
    graph = Graph(name, reducers={"log": "append"}, **graph_options or {})
    graph.node("pick", lambda state: {"picked": NOW, "value": VALUE, "log": ["pick"]})
    graph.node("pay", payment).node("wrap", signing("wrapped")).node("ship", ship)
    return graph.edge(START, "pick").edge("pick", "pay", "wrap").edge("pay", "ship").edge("wrap", "ship")


class Address(BaseModel):
    """Where an order goes."""

    city: str = Field(min_length=1, description="As the post office spells it")
    post: Literal["air", "sea"] = "sea"


class Order(BaseModel):
    then: str | None = None
    to: Address
    due: date = date(2030, 1, 5)
    price: Decimal = Field(Decimal("9.50"), gt=0)
    value: dict = {}
    log: list[str] = []
    ok: bool = False
    picked: str = ""
    receipt: str = ""
    charged: str = ""
    wrapped: str = ""
    shipped: str = ""


order = _order("order")
typed = _order("typed", {"state": Order})
pinned = _order("pinned", {"pinned": True})
patient = _order("patient", retries=1, backoff=2 * SOON)
hasty = _order("hasty", timeout=SOON)
single_file = _order("single_file", limit=Limit("till", concurrent=1, rate="1000/d", per="tenant"))

# The workers that write the samples do not serve the queue "far".
remote = _order("remote", queue="far")
remote_typed = _order("remote_typed", {"state": Order}, queue="far")
remote_pinned = _order("remote_pinned", {"pinned": True}, queue="far")


def weigh(item, ctx):
    receipt = ctx.step("weigh", lambda: NOW)
    match item:
        case "fail":
            raise ValueError("no such parcel")
        case "hang":
            hang(ctx)
        case "ask":
            request_human_input("Is this one ours?", schema=bool)
    return f"{receipt}/{NOW}"


parcels = Graph("parcels").edge(START, "weigh")
parcels.map("weigh", weigh, over="items", key="weights", concurrency=2, tolerate=1, errors_key="gaps")

scales = Graph("scales").edge(START, "weigh")
scales.map("weigh", weigh, over="items", key="weights", limit=Limit("scales", concurrent=1))

pallets = Graph("pallets").edge(START, "each")
pallets.map(
    "each",
    Graph("pallet").map("weigh", weigh, over="pallet", key="weight", concurrency=1).edge(START, "weigh"),
    over="items",
    key="weights",
    item_key="pallet",
    result_key="weight",
    concurrency=1,
)

fork_in_road = Graph("fork_in_road").node("choose").node("left").node("right").node("meet").edge(START, "choose")
fork_in_road.router("choose", lambda state: "left", {"left": "left", "right": "right"})
fork_in_road.edge("left", "meet").edge("right", "meet")

clash = Graph("clash").node("one", signing("title")).node("two", signing("title")).edge(START, "one", "two")


def printing(max_visits):
    """While samples are written, 'print' fails, 'mend' leads back to it, and `max_visits` leaves it out.

    It then holds the settled join 'post', whose other input is 'confirm'.
    """
    graph = Graph("printing").node("print", lambda state: fail(), max_visits=max_visits, on_error="mend")
    graph.node("mend", signing("mended")).node("fold").node("stamp").node("confirm", charge)
    graph.node("post", signing("posted"), join="settled")
    graph.edge(START, "print", "fold").edge("mend", "print").edge("fold", "stamp").edge("stamp", "confirm")
    return graph.edge("print", "post").edge("confirm", "post")


print_once = printing(max_visits=1)
