"""What the page's tests look at. A node that waits does so until the test makes the file that the input names."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr, field_validator

from tests.support.waiting import wait_for
from wavegraph import END, START, Blob, Cache, Graph, Replace, request_human_input

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;</text><script>alert(2)</script>\\N"


def hold(state, *_):
    wait_for(Path(state["gate"]).exists)


def write(state, ctx):
    ctx.emit("The tide ")
    if ctx.attempt == 1:
        ctx.emit("is wrong")
        raise ConnectionError("the model hung up")
    hold(state)
    ctx.emit("turns.")
    return {"text": "The tide turns.", "serial": 2**70}


research = Graph("research").node("search", lambda state: {"hits": 3}).node("rank", lambda state: None)
research.edge(START, "search").edge("search", "rank")

story = Graph("story").node("research", research).node("write", write, retries=1, backoff=0).node("review")
story.edge(START, "research").edge("research", "write").edge("write", "review")
story.router("review", lambda state: "pass", {"pass": END, "fail": "write"})


def charge(state):
    if not Path(state["gate"]).exists():
        raise ValueError("the card was declined")
    return {"charged": state["amount"]}


order = Graph("order").node("price", lambda state: {"amount": 5}).node("charge", charge)
order.edge(START, "price").edge("price", "charge")

booking = Graph("booking").node("book", lambda state: None, undo=lambda state: None).edge(START, "book")
booking.ask("confirm", "Keep it?", key="ok").edge("book", "confirm").on_end(lambda result: None)

seat = Graph("seat").node("hold", lambda state: None, undo=lambda state: None).edge(START, "hold")
party = Graph("party").map("seats", seat, over="guests", item_key="guest", key="seats").edge(START, "seats")
party.map("pay", abs, over="guests", key="paid", undo=abs).edge("seats", "pay")
party.node("confirm", lambda state: 1 / 0).edge("pay", "confirm")

overbooked = Graph("overbooked").node("book", lambda state: 1 / 0, undo=lambda state: None).edge(START, "book")

unserved = Graph("unserved").node("train", lambda state: None, queue="gpu").edge(START, "train")


class Address(BaseModel):
    city: str


class Refund(BaseModel):
    approved: bool
    amount: int = Field(ge=1)
    reason: Literal["damaged", "late"]
    address: Address
    tags: list[Annotated[str, Field(pattern="^[a-z]+$")]] = []
    note: str | None = None


refund = Graph("refund").ask("decide", "Refund the order?", key="decision", schema=Refund).edge(START, "decide")


def ask(state):
    return {"answer": request_human_input("What now?", schema=state["schema"])}


asking = Graph("asking").node("ask", ask).edge(START, "ask")


approval = Graph("approval").ask("approve", "Approve {what}?", key="ok", schema=bool).edge(START, "approve")


def confirm(state):
    """Its wording is in a file, so a retry can ask something else under the same id."""
    question = Path(state["wording"]).read_text()
    return {"answer": request_human_input(question, timeout=state.get("timeout"), default="nobody")}


confirming = Graph("confirming").node("confirm", confirm).edge(START, "confirm")


class Transfer(BaseModel):
    account: str
    urgent: bool
    pin: SecretStr | None = None

    @field_validator("account")
    @classmethod
    def _is_known(cls, account):
        if not account.startswith("FR"):
            raise ValueError("there is no such account")
        return account


def send_money(state):
    transfer = request_human_input("Where to?", schema=Transfer)
    return {"account": transfer.account, "urgent": transfer.urgent}


transfer = Graph("transfer").node("send", send_money).edge(START, "send")


class Terms(BaseModel):
    note: str | None = "as agreed"
    title: str = "untitled"
    days: int | None = 30
    copies: int = 2
    tier: Literal["gold", "silver"] | None = "gold"
    rush: bool | None = True
    labels: list[str] = ["new"]
    watchers: list[str] = Field(default_factory=lambda: ["finance"])
    extras: dict[str, int] = {"stamps": 1}
    office: Address | None = Address(city="Brest")
    discount: Decimal | None = Decimal("1.50")


class Invoice(BaseModel):
    total: Decimal
    serial: int = Field(2**70 + 1, le=2**80)
    lines: list[Decimal] = []


class Parcel(BaseModel):
    kg: int = Field(title="Weight in kg")
    fragile: bool | None = None


class Delivery(BaseModel):
    """Where the parcels go."""

    parcels: list[Parcel] = Field(min_length=1, max_length=3, description="one for each box")
    second_address: Address | None = Field(None, description="if nobody is at home")


def fill_in(state):
    model = {"terms": Terms, "invoice": Invoice, "delivery": Delivery}[state["model"]]
    return {"answer": request_human_input("Fill this in.", schema=model).model_dump(mode="json")}


filling = Graph("filling").node("fill", fill_in).edge(START, "fill")


def square(item, state):
    if item >= state["held"]:
        hold(state)
    return item * item


squares = Graph("squares").map("square", square, over="items", key="squares", concurrency=2).edge(START, "square")


def check(state):
    if state["part"] == "bad" and not Path(state["gate"]).exists():
        raise ValueError("it is cracked")


inspection = Graph("inspection").node("weigh", lambda state: None).node("check", check).node("scrap")
inspection.edge(START, "weigh").edge("weigh", "check").router("check", lambda state: "ok", {"ok": END, "no": "scrap"})
batch = Graph("batch").map("inspect", inspection, over="parts", key="out", item_key="part").edge(START, "inspect")


def label(part, ctx):
    ctx.emit(part)


crate = Graph("crate").map("inspect", inspection, over="parts", key="out", item_key="part")
crate.map("label", label, over="parts", key="labels").edge(START, "inspect", "label")
shipment = Graph("shipment").map("unpack", crate, over="crates", key="out", item_key="parts").edge(START, "unpack")


def chat(state, ctx):
    """As an agent streams."""
    for data in ({"type": "text", "text": "Let me "}, {"type": "text", "text": "look."}, {"type": "tool_call"}):
        ctx.emit(data)


talk = Graph("talk").node("chat", chat).edge(START, "chat")


def shout(state, ctx):
    ctx.emit(MARKUP)
    schema = {"type": "object", "properties": {MARKUP: {"enum": [MARKUP], "description": MARKUP}}, "required": [MARKUP]}
    return {MARKUP: request_human_input(MARKUP, schema=schema, metadata=MARKUP)}


def explode(state):
    raise ValueError(MARKUP)


markup = Graph("<b>graph</b>").node(MARKUP, shout).node("<i>", explode).edge(START, MARKUP)
markup.router(MARKUP, lambda state: "<u>", {"<u>": "<i>"})


def nap(state, ctx):
    ctx.sleep(0.05)
    ctx.sleep(365 * 86_400)


cooling = Graph("cooling").node("cool", nap).edge(START, "cool")
trial = Graph("trial").node("welcome").node("remind", nap).node("inner", cooling).map("each", nap, over="ns", key="out")
trial.edge(START, "welcome").edge("welcome", "remind", "inner", "each")

errand = Graph("errand").node("go").edge(START, "go")
errands = Graph("errands").map("each", lambda n, ctx: ctx.call("errand")["_status"], over="ns", key="out")
errands.edge(START, "each")


def bill(invoice, state):
    if invoice.get("is_held"):
        hold(state)
    if invoice["total"] < 0 and not Path(state["mended"]).exists():
        raise ValueError(f"{invoice['total']} is no total")


billing = Graph("billing").map("bill", bill, over="invoices", key="out").edge(START, "bill")
accounts = Graph("accounts").map("each", billing, over="accounts", key="all", item_key="invoices").edge(START, "each")
lenient = Graph("lenient").node("load", lambda state: {"invoices": state["given"]}).edge(START, "load")
lenient.map("bill", bill, over="invoices", key="invoices", tolerate=1).node("file").edge("load", "bill").edge(
    "bill", "file"
)


def choose(state):
    if not Path(state["gate"]).exists():
        raise LookupError("the rules are away")
    return "post"


sorting = Graph("sorting").node("weigh", lambda state: {"kg": 2}).node("post").node("courier").edge(START, "weigh")
sorting.router("weigh", choose, {"post": "post", "courier": "courier"})
depot = Graph("depot").map("sort", sorting, over="parcels", key="out", item_key="parcel").edge(START, "sort")

quote = Graph("quote").node("research", research).node("price", lambda state: {"each": 5}).node("haggle")
quote.node("total", lambda state: {"total": state["each"] * state["copies"]}).edge(START, "research")
quote.edge("research", "price").router("price", lambda state: "fair", {"fair": "total", "steep": "haggle"})


def recite(state, ctx):
    ctx.emit(f"verse {state['verses'] + 1}")
    return {"verses": state["verses"] + 1}


verse = Graph("verse").node("recite", recite).edge(START, "recite")
poem = Graph("poem").node("stanza", verse).edge(START, "stanza")
poem.router("stanza", lambda state: "end" if state["verses"] == 2 else "more", {"more": "stanza", "end": END})
anthology = Graph("anthology").map("poems", poem, over="titles", key="out", item_key="title").edge(START, "poems")


def pay(state):
    if state.get("asks"):
        request_human_input("Pay it?")
    if state.get("odd"):
        raise KeyError("currency")
    if not Path(state["gate"]).exists():
        raise ConnectionError("the bank is away")


payment = Graph("payment", labels=["customer"]).node("pay", pay).edge(START, "pay")
pausable = Graph("pausable").node("go").edge(START, "go")


cached = Graph("cached").node("split", lambda state: {"words": state["text"].split()}, cache=Cache(["text"]))
cached.map("upper", lambda word: word.upper(), over="words", key="loud", cache=Cache([]))
cached.edge(START, "split").edge("split", "upper")

composed = Graph("composed", reducers={"log": "append"}).node("pick", lambda state: {"log": Replace([])})
composed.node("a", research, outputs={"hits": "found"}).node("b").node("c").edge(START, "pick")
composed.router("pick", lambda state: ["one", "two"], {"one": "a", "two": "b", "three": "c"})


class Claim(BaseModel):
    receipt: Blob
    photo: Blob | None = None


claiming = Graph("claiming").ask("ask", "Your receipt?", key="claim", schema=Claim).edge(START, "ask")
