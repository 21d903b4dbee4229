"""State is JSON: what comes back exactly, what is refused, typed state, private keys, and the limits on size."""

import asyncio
import json
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from functools import reduce
from uuid import UUID, uuid4

import pytest
import redis
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator, model_validator

from tests.behaviour.sketches import alone, of_type, wire
from tests.support.waiting import wait_for
from wavegraph import END, START, Graph, GraphError, InvalidInput, NodeStartEvent, NodeStreamEvent
from wavegraph.settings import bounds

EXACT = {
    "big": [2**200, -(2**63) - 1, 10**4000],
    "floats": [1.0, -0.0, 1e308, 5e-324, 0.1 + 0.2],
    "text": ["naïve 🌊 \u2028", "a\0b", "\ud800", "#" + "0" * 32, "~handle", "x" * 5_000],
    "empty": [{}, [], "", None, False, 0],
    "order": {"z": 1, "a": 2, "10": 3, "2": 4},
    "tagged": {"__type__": "datetime", "__value__": "now", "_inner": 1},
    'odd "key"\n\0🌊': 1,
    "": 2,
}


class Colour(Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    colour: Colour


class Order(BaseModel):
    placed: date
    price: float = 1.5


RICH = [
    (1, (2,)),
    Point(1, Colour.RED),
    Order(placed=date(2030, 1, 2)),
    datetime(2030, 1, 2, 3, tzinfo=UTC),
    UUID(int=1),
    Decimal("1.10"),
]
PLAIN = [
    [1, [2]],
    {"x": 1, "colour": "red"},
    {"placed": "2030-01-02", "price": 1.5},
    "2030-01-02T03:00:00Z",
    "00000000-0000-0000-0000-000000000001",
    "1.10",
]
circle = []
circle.append(circle)
LOSSY = {
    "nan": ({"rows": [1, float("nan")]}, "v.rows[1] is the float nan"),
    "nan in a model": ([Order(placed=date.min, price=float("inf"))], "v[0].price is the float inf"),
    "key": ({"by id": {7: "x"}}, "v['by id'] has the key 7, of type int"),
    "bytes": ([b"raw"], "v[0] is of type bytes"),
    "set": ({1}, "v is of type set"),
    "object": (Point(object(), Colour.RED), "v.x is of type object"),
    "huge int": (10**5000, "v is an int of more than 4,300 digits"),
    "circle": (circle, "contains itself: the limit is 100 (WAVEGRAPH_MAX_DEPTH)"),
    "large": ("x" * 2**24, "v takes 16,777,218 bytes as JSON, and the limit is 16,777,216 (WAVEGRAPH_MAX_VALUE_BYTES)"),
}


def copy_all(state, ctx):
    given = {key: value for key, value in state.items() if key != "errors"}
    ctx.emit(given)
    return {"copy": ctx.step("copy", lambda: given)}


copier = wire(Graph("copier").node("copy", copy_all).ask("wait", "Go on?", key="answer"), "START > copy > wait")
rich = wire(
    Graph("rich").node("make", lambda _: {"made": RICH}).node("look", lambda state: {"seen": repr(state["made"])}),
    "START > make > look",
)
lossy = alone("lossy", lambda state: {"fine": 1, "v": LOSSY[state["case"]][0]})


@pytest.mark.parametrize(
    "state", [EXACT, {"deep": reduce(lambda inner, _: [inner], range(98), 0)}], ids=["odd", "deep"]
)
def test_values_come_back_exactly(driver, state):
    [question] = driver.run(copier, state)["_interrupts"]

    result = driver.answer(question["id"], state)

    [streamed] = of_type(driver.events, NodeStreamEvent)
    given = {key: result[key] for key in result if key in state}
    assert {repr(each) for each in (given, result["copy"], result["answer"], streamed.data)} == {repr(state)}


def test_richer_values_take_their_json_form_as_they_leave_the_node(driver):
    result = driver.run(rich, {"given": RICH})

    assert (result["given"], result["made"], result["seen"]) == (PLAIN, PLAIN, repr(PLAIN))


@pytest.mark.parametrize("case", LOSSY)
def test_what_json_would_lose_fails_the_node_or_refuses_the_input_by_its_path(driver, case):
    value, message = LOSSY[case]

    result = driver.run(lossy, {"case": case})
    with pytest.raises(InvalidInput) as refusal:
        driver.run(lossy, {"v": value})

    assert message in result["errors"]["only"]
    assert message in str(refusal.value)
    assert "fine" not in result


def test_a_coroutine_that_a_plain_step_was_left_with_points_to_astep():
    with closing(asyncio.sleep(0)) as call:
        error = alone("unawaited", lambda state, ctx: ctx.step("ask", lambda: call)).run()["errors"]["only"]

    assert "step('ask') is of type coroutine. Await it; for a step, use `await ctx.astep(...)`" in error


@pytest.mark.parametrize("state", [["a"], "text", {1: 2}])
def test_an_input_is_a_dict_with_string_keys(driver, state):
    with pytest.raises(InvalidInput, match="the input"):
        driver.run(lossy, state)


class Author(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    full_name: str = Field(alias="fullName")


class Ticket(BaseModel):
    model_config = ConfigDict(extra="forbid")
    title: str = Field(alias="Title")
    opened: date = date(2030, 1, 1)
    token: UUID = Field(default_factory=uuid4)
    tags: set[str] = set()
    author: Author = Author(fullName="anon")
    score: int = Field(0, le=10)
    change: dict = {}
    _client: object = None

    @field_validator("title")
    @classmethod
    def not_shouted(cls, title):
        assert not title.isupper(), "no shouting"
        return title

    @model_validator(mode="after")
    def tagged_if_urgent(self):
        assert self.score < 9 or self.tags, "an urgent ticket needs a tag"
        return self

    @computed_field
    def slug(self) -> str:
        return self.title.lower()


def inspect_ticket(ticket: Ticket):
    return {"title": f"{ticket.opened.year} {ticket.author.full_name} {ticket.token} {ticket._client}"}


typed = Graph("typed", state=Ticket, reducers={"score": "sum"})
typed.node("change", lambda state: state["change"]).node("inspect", inspect_ticket)
wire(typed, "START > change > inspect")


def test_a_typed_state_gets_its_defaults_once_and_an_annotated_node_gets_the_model(driver):
    result = driver.run(typed, {"title": "t", "_client": "db"})

    assert result["title"] == f"2030 anon {result['token']} db"
    assert (result["author"], result["_path"]) == ({"full_name": "anon"}, ["change", "inspect"])


def test_a_model_is_an_input(driver):
    ticket = Ticket(Title="t", tags={"x"}, author=Author(fullName="me"))
    ticket._client = "db"

    result = driver.run(typed, ticket)

    assert (result["title"], result["tags"]) == (f"2030 me {ticket.token} db", ["x"])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "title"),
        ({"title": "t", "score": "3"}, "score"),
        ({"title": "t", "scoer": 3}, "scoer"),
        ({"title": "LOUD"}, "no shouting"),
    ],
)
def test_a_typed_input_is_validated_before_any_node_runs(driver, state, message):
    with pytest.raises(InvalidInput, match=message):
        driver.run(typed, state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"opened": "soon"}, "opened: "),
        ({"unknown": 1}, "unknown: "),
        ({"title": "LOUD"}, "no shouting"),
        ({"score": 4}, "needs a tag"),
        ({"score": 6}, "score: Input should be less than or equal to 10"),
    ],
)
def test_a_nodes_keys_are_validated_as_they_would_be_merged(driver, change, message):
    result = driver.run(typed, {"title": "t", "score": 5, "change": change})

    assert message in result["errors"]["change"]
    assert result["score"] == 5


GIVEN, MADE, PIN = "given-s3cret", 'made-"s3cret"', 90417263


def quote(state):
    raise PermissionError(f"{state['_given']} {state['_made']} {json.dumps(state['_made'])} were refused")


secretive = Graph("secretive").node("make", lambda _: {"_made": {"key": MADE, "pin": PIN}}).node("quote", quote)
secretive.node("use", alone("use", lambda state: {"lengths": [len(state["_given"]), len(state["_made"]["key"])]}))
secretive.node("route").router("route", lambda state: state["_given"], {"known": END})
wire(secretive, "START > make > use quote route")


def everything_in(url, prefix):
    """Each key of the prefix with all that it holds, as text."""
    with redis.Redis.from_url(url) as server:
        readers = {
            b"string": server.get,
            b"hash": server.hgetall,
            b"set": server.smembers,
            b"stream": server.xrange,
            b"list": lambda key: server.lrange(key, 0, -1),
            b"zset": lambda key: server.zrange(key, 0, -1),
            b"none": str,
        }
        return repr([(key, readers[server.type(key)](key)) for key in server.scan_iter(f"*{prefix}*")])


def test_later_nodes_see_a_private_key_and_nothing_that_is_kept_holds_it(driver):
    result = driver.run(secretive, {"_given": GIVEN})

    assert result["lengths"] == [len(GIVEN), len(MADE)]
    assert sorted(result["errors"]) == ["quote", "route"]
    if driver.is_cluster:
        assert not {"_given", "_made"} & set(result)
        kept = everything_in(driver.cluster.url, driver.cluster.prefix)
        kept += "".join(process.output() for process in driver.cluster.processes)
    else:
        assert (result["_given"], result["_made"]["key"]) == (GIVEN, MADE)
        kept = driver.checkpoint.read_text()
        assert json.loads(kept)["private"] == ["_given", "_made"]
    assert "were refused" in kept
    for text in (kept, repr(driver.events), repr(result["errors"])):
        assert "s3cret" not in text
        assert str(PIN) not in text


locking = alone("locking", lambda state: {"_lock": state.get("_given") or threading.Lock()})


def test_in_one_process_a_private_value_is_any_object_passed_by_reference():
    lock = threading.Lock()

    assert locking.run({"_given": lock})["_lock"] is lock


def test_on_a_cluster_a_private_value_is_json(serving):
    with pytest.raises(InvalidInput, match="_given is of type lock"):
        serving.client.submit(locking, {"_given": threading.Lock()})

    assert "_lock is of type lock" in serving.client.submit(locking).result(60)["errors"]["only"]


ODD_NAMES = ["a/b", "0//a", "a:b{c}*", "new\nline", "nul\0", "\x1b[2J", "🌊", "errors", '"', " "]
odd = Graph("odd {graph}: \n🌊")
for name in ODD_NAMES:
    odd.node(name, alone(name, lambda _, ctx, name=name: {f"by {name}": ctx.run_id})).edge(START, name)


@pytest.mark.parametrize("run_id", ["../x", "a:b *{c}", "line\r\nbreak\0\x1b[2J", "🌊" * 200], ids=range(4))
def test_odd_names_and_ids_are_only_text(driver, run_id):
    result = driver.run(odd, run_id=run_id)

    assert (result["_run_id"], result["_waves"]) == (run_id, [ODD_NAMES])
    assert {result[f"by {name}"] for name in ODD_NAMES} == {run_id}


@pytest.mark.parametrize("run_id", ["", 7, "x" * 201, "\ud800"], ids=range(4))
def test_an_id_is_valid_text_within_the_limit(driver, run_id):
    with pytest.raises(InvalidInput, match="a run's id"):
        driver.run(rich, run_id=run_id)


@pytest.fixture
def set_limit(monkeypatch):
    def set_limit(name, value):
        monkeypatch.setenv(f"WAVEGRAPH_{name}", str(value))
        bounds.cache_clear()

    yield set_limit
    bounds.cache_clear()


def chatter(state, ctx):
    wait_for(lambda: ctx.emit("more"), "the node to be stopped")


chatty = alone("chatty", chatter, retries=3)


def test_a_node_that_emits_past_the_limit_on_events_fails_at_once(driver, set_limit):
    set_limit("MAX_EVENTS", 10)

    result = driver.run(chatty)

    assert "the limit is 10 (WAVEGRAPH_MAX_EVENTS)" in result["errors"]["only"]
    assert of_type(driver.events, NodeStreamEvent)[-1].seq == 10
    assert len(of_type(driver.events, NodeStartEvent)) == 1


def test_the_limit_on_nodes_refuses_the_graph(set_limit):
    set_limit("MAX_NODES", 1)

    with pytest.raises(GraphError, match=r"it has 2 nodes, and the limit is 1 \(WAVEGRAPH_MAX_NODES\)"):
        alone("g", None).node("more").check()


def test_a_reducer_cannot_grow_a_value_past_the_limit(set_limit):
    set_limit("MAX_VALUE_BYTES", 100)
    graph = Graph("g", reducers={"log": "append"}).node("a", lambda _: {"log": ["x" * 40]})

    result = wire(graph, "START > a > a").run()

    assert "log takes 130 bytes" in result["errors"]["a"]
