"""Values that a model rebuilds come back equal or are refused by their path, wherever they enter a run."""

import itertools
import operator
import threading
import warnings
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    PrivateAttr,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    model_validator,
)
from typing_extensions import TypeAliasType

from tests.behaviour.sketches import alone, of_type, wire
from tests.support.waiting import wait_for
from wavegraph import END, Graph, InvalidInput, NodeStreamEvent, WavegraphWarning, request_human_input


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")
    n: int

    @computed_field
    def twice(self) -> int:
        return 2 * self.n


class Packed(BaseModel):
    body: Json[list[int]]


class Login(BaseModel):
    token: SecretStr | SecretBytes


class Revealed(BaseModel):
    token: SecretStr

    @field_serializer("token", when_used="json")
    def reveal(self, token):
        return token.get_secret_value()


class Page(BaseModel):
    raw: str = Field("", exclude=True)
    meta: Any = None
    _lock: object = PrivateAttr(default_factory=threading.Lock)


class Scan(Page):
    dpi: int = 300


class Meeting(BaseModel):
    at: datetime


class Appointment(BaseModel):
    at: datetime


class Tag(BaseModel, frozen=True):
    name: str


class Tagged(BaseModel):
    tags: set[Tag]


@dataclass
class Spot:
    x: int


@dataclass
class Spot3(Spot):
    z: int


@pydantic.dataclasses.dataclass
class Parcel:
    content: Json[list[int]]


class Shelf(BaseModel):
    case: str = ""
    cases: list[str] = []
    v: Line | Packed | Login | Revealed | Page | Meeting | Appointment | Tagged | Spot | Parcel | None = None
    many: list[Line | Packed | Page] = []
    revealed: Revealed | None = None
    ordered: Annotated[list[Line], AfterValidator(partial(sorted, key=lambda line: line.n))] | None = None
    loose: Any = None
    equal: bool | None = None


KEPT = {
    "computed": ("v", Line(n=1)),
    "json": ("v", Packed(body="[1]")),
    "set of models": ("v", Tagged(tags={Tag(name="a")})),
    "dataclass": ("v", Parcel("[1]")),
    "revealed": ("revealed", Revealed(token="real")),
    "in a list": ("many", [Line(n=1), Packed(body="[2]")]),
}
LOST = {
    "secret": (Login(token="real"), ".token is a secret"),
    "excluded": (Page(raw="text"), ".raw would come back with another value"),
    "subclass": (Scan(), " is of type Scan, and would come back as Page"),
    "subdataclass": (Spot3(1, 2), " is of type Spot3, and would come back as Spot"),
    "twin": (Appointment(at=datetime.min), " is of type Appointment, and would come back as Meeting"),
    "any": (Page(meta={"on": date.min}), ".meta.on is of type date, and would come back as str"),
}
MADE = {
    **{case: {key: value} for case, (key, value) in KEPT.items()},
    **{case: {"v": value} for case, (value, _) in LOST.items()},
    "harmless": {
        "v": Meeting(at=datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))),
        "many": [Page()],
        "ordered": [Line(n=2), Line(n=1)],
        "loose": Line(n=1),
    },
}


def make(state):
    return MADE[state["case"]]


def compare(shelf: Shelf):
    key, value = KEPT.get(shelf.case, ("case", shelf.case))
    return {"equal": getattr(shelf, key) == value}


def then_compare(name, body, **options):
    return wire(
        Graph(name, state=Shelf, **options).node("make", body).node("compare", compare), "START > make > compare"
    )


direct = then_compare("direct", make, reducers={"many": "append"})
from_subgraph = then_compare("from_subgraph", alone("inner", make))
comparing = alone("comparing", compare, state=Shelf)
into_subgraph = wire(Graph("into_subgraph").node("make", make).node("compare", comparing), "START > make > compare")
WAYS = [direct, from_subgraph, into_subgraph]


@pytest.mark.parametrize("graph", WAYS, ids=lambda graph: graph.name)
def test_a_model_that_a_node_returns_comes_back_equal_or_fails_the_node(driver, graph):
    for case in KEPT:
        result = driver.run(graph, {"case": case})
        assert (result["errors"], result["equal"]) == ({}, True)
    for case, (_, message) in LOST.items():
        assert f"v{message}" in driver.run(graph, {"case": case})["errors"]["make"]


@pytest.mark.parametrize("as_input", [dict, Shelf], ids=["dict", "model"])
@pytest.mark.filterwarnings("ignore:.*gives the secret revealed.token")
def test_a_model_in_an_input_comes_back_equal_or_is_refused(driver, as_input):
    for case, (key, value) in KEPT.items():
        assert driver.run(comparing, as_input(case=case, **{key: value}))["equal"]
    for value, message in LOST.values():
        with pytest.raises(InvalidInput) as refusal:
            driver.run(comparing, as_input(v=value))
        assert f"v{message}" in str(refusal.value)


def test_a_repeated_hour_a_lock_a_sorting_validator_and_an_untyped_field_are_no_loss(driver):
    result = driver.run(direct, {"case": "harmless"})

    assert (result["errors"], result["v"]) == ({}, {"at": "2030-10-27T02:30:00+02:00"})
    assert (result["ordered"], result["loose"]) == ([{"n": 2}, {"n": 1}], {"n": 1, "twice": 2})


class Site(BaseModel):
    case: str = ""
    ports: set[int] = set()
    links: list[HttpUrl] = []
    pages: dict[int, frozenset[Tag]] = {}
    token: SecretStr | None = None
    loose: Any = None
    equal: bool = False


BARE = {"ports": {80, 443}, "links": [HttpUrl("https://example.com/a")], "pages": {1: frozenset([Tag(name="a")])}}
NOT_REBUILT = {
    "token is a secret": {"token": SecretStr("real")},
    "loose is of type set": {"loose": {1}},
    "loose[0] is of type count": {"loose": [itertools.count()]},
}


def compare_bare(site: Site):
    return {"equal": {key: getattr(site, key) for key in BARE} == BARE}


bare = Graph("bare", state=Site).node("make", lambda state: NOT_REBUILT.get(state["case"], BARE))
wire(bare.node("compare", compare_bare), "START > make > compare")
linking = Graph("linking", state=Site).map("m", lambda url, _: HttpUrl(url), over="loose", key="links")
wire(linking, "START > m")


def test_a_value_that_only_its_field_can_write_is_stored_if_it_comes_back_equal(driver):
    assert driver.run(bare)["equal"]
    assert driver.run(linking, {"loose": ["https://example.com"]})["links"] == ["https://example.com/"]
    for case in NOT_REBUILT:
        assert case in driver.run(bare, {"case": case})["errors"]["make"]


def item_of(case):
    return MADE[case]["v"]


picking = alone("picking", lambda state: {"picked": item_of(state["case"])})
by_function = Graph("by_function", state=Shelf).map("m", item_of, over="cases", key="many")
by_subgraph = Graph("by_subgraph", state=Shelf)
by_subgraph.map("m", picking, over="cases", key="many", item_key="case", result_key="picked")


@pytest.mark.parametrize("graph", [wire(by_function, "START > m"), wire(by_subgraph, "START > m")], ids=repr)
def test_the_results_of_a_map_come_back_equal_or_fail_their_item(driver, graph):
    assert driver.run(graph, {"cases": ["computed", "json"]})["many"] == [{"n": 1}, {"body": "[1]"}]
    assert ".raw would come back" in driver.run(graph, {"cases": ["json", "excluded"]})["errors"]["m"]


def ask_for_models(_):
    return {"equal": request_human_input("Which?", schema=list[Line | Packed | Page]) == KEPT["in a list"][1]}


asking = alone("asking", ask_for_models)


def test_a_model_in_an_answer_comes_back_equal_or_is_refused(driver):
    [question] = driver.run(asking)["_interrupts"]

    with pytest.raises(InvalidInput, match=r"answer\[0\].raw would come back"):
        driver.answer(question["id"], [Page(raw="text")])
    assert driver.answer(question["id"], KEPT["in a list"][1])["equal"]


UNTYPED = {
    "shown": [Line(n=1), Packed(body="[1]"), Page(raw="text"), Revealed(token="real"), Login(token="")],
    "scalars": [np.int64(3), np.float32(0.5), np.True_, np.str_("a"), Path("a/b"), Page(meta=np.uint8(7))],
    "secret": [Page(meta={"logins": [Login(token=b"real")]})],
    "bare secret": [SecretStr("real")],
    "nan": [Page(meta=np.float32("nan"))],
    "span": [np.timedelta64(1, "ns")],
}


def pass_on(state, ctx):
    value = UNTYPED[state["case"]]
    match state["way"]:
        case "step":
            return {"v": ctx.step("s", lambda: value)}
        case "emit":
            return ctx.emit(value)
    return {"v": value}


untyped = alone("untyped", pass_on)


@pytest.mark.parametrize("way", ["return", "step", "emit"])
def test_where_no_model_rebuilds_a_value_it_takes_its_json_form_unless_that_masks_a_secret(driver, way):
    def outcome(case):
        result = driver.run(untyped, {"case": case, "way": way})
        return result["errors"].get("only") or result.get("v") or of_type(driver.events, NodeStreamEvent)[0].data

    assert outcome("shown") == [{"n": 1, "twice": 2}, {"body": [1]}, {"meta": None}, {"token": "real"}, {"token": ""}]
    assert repr(outcome("scalars")) == "[3, 0.5, True, 'a', 'a/b', {'meta': 7}]"
    assert "[0].meta.logins[0].token is a secret" in outcome("secret")
    assert "under a private key" in outcome("bare secret")
    assert "[0].meta is the float nan" in outcome("nan")
    assert "[0] is of type timedelta64" in outcome("span")


labels = Graph("labels").node("n").node("yes").node("two")
labels.router("n", lambda _: np.float64(2) > 1, {True: "yes", False: END})
wire(labels.router("yes", lambda _: np.argmax([0, 1, 5]), {np.int64(2): "two"}), "START > n")


def test_a_label_may_be_a_scalar_of_numpys(driver):
    assert driver.run(labels)["_path"] == ["n", "yes", "two"]


class Defaults(BaseModel):
    token: SecretStr = SecretStr("constant")
    made: SecretStr = Field(default_factory=lambda: SecretStr("made"))
    hidden: UUID = Field(default_factory=uuid4, exclude=True)
    line: Line = Line(n=1)
    body: Json[list[int]] = Field("[1]", validate_default=True)
    due: date = None
    seen: list[str] = []


def read_defaults(state: Defaults):
    secrets = [state.token.get_secret_value(), state.made.get_secret_value()]
    return {"seen": [*secrets, str(state.hidden), repr((state.line.n, state.body, state.due))]}


class Random(BaseModel):
    token: SecretStr = Field(default_factory=lambda: SecretStr(uuid4().hex))


defaults = alone("defaults", read_defaults, state=Defaults)
random_secret = alone("random_secret", None, state=Random)


def test_a_default_that_cannot_be_stored_stays_with_the_model_if_it_is_constant(driver):
    result = driver.run(defaults)

    assert result["seen"] == ["constant", "made", result["hidden"], "(1, [1], None)"]
    assert not {"token", "made", "due"} & set(result)
    with pytest.raises(InvalidInput, match="token is a secret"):
        driver.run(random_secret)


class Colour(Enum):
    RED = "red"


class Behind(BaseModel):
    values: tuple[date, UUID, Decimal, Colour, tuple[int, int], set[int], dict[int, str]]
    either: int | date = 0
    n: int = 0
    seen: str = ""

    @model_validator(mode="before")
    @classmethod
    def nothing(cls, data):
        return data


def read_behind(state: Behind):
    return {"seen": repr((*state.values, state.either))}


behind = alone("behind", read_behind, state=Behind)


def test_behind_a_before_validator_json_still_stands_for_richer_types_and_text_is_still_no_int(driver):
    values = (date.min, UUID(int=1), Decimal("1.50"), Colour.RED, (1, 2))
    given = {"values": [*values, [3], {"4": "x"}], "either": date.max}

    assert driver.run(behind, given)["seen"] == repr((*values, {3}, {4: "x"}, date.max))
    with pytest.raises(InvalidInput, match="n: Input should be a valid integer"):
        driver.run(behind, given | {"n": "3"})


class Base(BaseModel):
    kind: str = ""


class Named(Base):
    pass


Alias = Named
Lazy = TypeAliasType("Lazy", Named)


@pytest.mark.parametrize("wrap", [lambda call: call, partial], ids=["function", "partial"])
@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        *((each, "Named") for each in (Alias, Annotated[Named, 1], Lazy, Named | None, Base, "elsewhere.Named")),
        *((each, "Named") for each in ("Alias", "Annotated[Alias, 1]", "Lazy", "'Alias'", "Alias | None")),
        *((each, "dict") for each in (dict, Any, object, Line, "dict[str, Named]", "Unknown", "not python")),
    ],
    ids=str,
)
def test_an_annotation_is_matched_by_what_it_means(annotation, kind, wrap):
    def node(state):
        return {"kind": type(state).__name__}

    node.__annotations__["state"] = annotation

    assert alone("g", wrap(node), state=Named).run()["kind"] == kind


def test_check_warns_of_a_reducer_in_an_annotation():
    chat = create_model("Chat", messages=Annotated[list, operator.add], n=Annotated[int, AfterValidator(abs), "doc"])

    [warning] = alone("outer", alone("g", None, state=chat)).check()

    assert "Chat.messages is annotated with the function 'add'" in warning
    assert "reducers={'messages'" in warning
    assert wire(Graph("g", state=chat, reducers={"messages": "append"}).node("n"), "START > n").check() == []


misspelt = alone("misspelt", lambda _: {"knid": "x", "_own": 1}, state=Named)
MISSPELT = "node 'only' returned the key 'knid', which Named does not have"


def test_a_key_that_the_model_lacks_draws_a_warning(serving):
    with pytest.warns(WavegraphWarning, match=f"{MISSPELT}.*Did you mean 'kind'") as caught:
        assert misspelt.run()["knid"] == "x"
    serving.client.submit(misspelt).result(60)

    assert len(caught) == 1
    wait_for(lambda: any(MISSPELT in process.output() for process in serving.processes), "the worker's warning")


def test_a_model_that_allows_other_keys_draws_no_warning():
    with warnings.catch_warnings(action="error"):
        result = alone("g", lambda _: {"other": 1}, state=create_model("Open", __config__={"extra": "allow"})).run()

    assert result["errors"] == {}
