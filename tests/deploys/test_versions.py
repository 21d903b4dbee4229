"""A version depends on the code alone. `make test-lowest` checks the literals here under the oldest pydantic too."""

from collections import deque
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from wavegraph import END, START, Graph, Limit
from wavegraph.graph.builder import program_of
from wavegraph.model.topology import TOPOLOGY
from wavegraph.values.normal_form import normal_form
from wavegraph.values.versions import version_of

CONVERTED = BeforeValidator(lambda value: value)


def version(graph):
    topology = program_of(graph).topology
    assert version_of(TOPOLOGY.load(TOPOLOGY.dump(topology))) == topology.version
    return topology.version


def typed(model):
    return Graph("g", state=model).node("a").edge(START, "a")


def model(name="State", /, **fields):
    return create_model(name, **{key: each if type(each) is tuple else (each, ...) for key, each in fields.items()})


def routed(routes):
    graph = Graph("g").node("a").node("b").node("c").edge(START, "a", "b", "c")
    return graph.router("a", lambda state: "x", routes)


def nested(inner):
    return Graph("outer").node("inner", inner).edge(START, "inner")


class Part(BaseModel):
    """A recursive model."""

    title: str = Field(max_length=80)
    parts: list["Part"] = []


class Piece(BaseModel):
    parts: list["Piece"] = []
    title: str = Field(max_length=80, description="Its name.")


class LongPart(BaseModel):
    title: str = Field(max_length=81)
    parts: list["LongPart"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Everything(BaseModel):
    price: Decimal | None = Field(None, ge=0)
    share: Fraction
    recent: deque[int] = Field(max_length=3)
    since: datetime = datetime.now()
    due: date
    by_id: dict[UUID, tuple[int, str]]
    extras: dict[str, Any]
    tags: set[str]
    size: Enum("Size", {name: name for name in {"s", "m", "l"}})
    pet: Cat | Dog = Field(discriminator="kind")
    count: Annotated[int, CONVERTED, Field(gt=0)]
    part: Part


def test_these_versions_never_change():
    inner = Graph("inner").node("n", timeout=5, limit=Limit("api", rate="5/s")).edge(START, "n")
    graphs = [routed({"y": ["c", "b"], "x": END}), nested(inner), typed(Part), typed(Everything)]

    assert [version(graph) for graph in graphs] == ["f87b5104114a", "d52c8cda140c", "4701e4e272cd", "9912b6b890eb"]


SAME = {
    "a default": ((int, 1), (int, 2)),
    "a default and a factory": ((list, []), (list, Field(default_factory=list))),
    "annotations": (int, Annotated[int, Field(title="N", description="d", examples=[1], json_schema_extra={"ui": 1})]),
    "an enum's name and order": (Enum("A", {"x": "x", "y": "y"}), Enum("B", {"y": "y", "x": "x"})),
    "an enum and a literal": (Enum("A", {"x": "x"}), Literal["x"]),
    "a union's order": (int | str | None, str | None | int),
    "the names and order of fields' models": (model("A", a=int, b=Cat), model("B", b=Cat, a=int)),
    "a recursive model's name": (Part, Piece),
    "one model or two alike": (tuple[Part, Part], tuple[Part, Piece]),
    "a whole float": (Annotated[float, Field(ge=1)], Annotated[float, Field(ge=1.0)]),
    "a bound after a validator": (Annotated[int, Field(gt=1)], Annotated[int, AfterValidator(abs), Field(gt=1)]),
    "a mark": (int, Annotated[int, CONVERTED]),
    "a mark on a model": (Cat, Annotated[Cat, CONVERTED]),
    "a mark in a union": (Decimal | None, Annotated[Decimal, CONVERTED] | None),
    "a mark on a repeated choice": (int, Annotated[int, CONVERTED] | int),
    "marks in a dict": (dict[str, Any], dict[Annotated[str, CONVERTED], Annotated[Any, CONVERTED]]),
}

DIFFERENT = {
    "a type": (int, float),
    "a required field": (int, (int, 1)),
    "None": (int, int | None),
    "a bound": (Annotated[int, Field(ge=1)], Annotated[int, Field(gt=1)]),
    "a bound after a validator": tuple(Annotated[int, AfterValidator(abs), Field(gt=each)] for each in (1, 2)),
    "a pattern": (Annotated[str, Field(pattern="a")], Annotated[str, Field(pattern="b")]),
    "a format": (date, datetime),
    "a choice": (Literal["a", "b"], Literal["a", "c"]),
    "a tuple's order": (tuple[int, str], tuple[str, int]),
    "a list's items": (list[list[int]], list[list[str]]),
    "a dict's keys": (dict[str, int], dict[UUID, int]),
    "extra fields": (model(), Closed),
    "which field has which model": (model(a=Cat, b=Dog), model(a=Dog, b=Cat)),
    "a recursive model's bound": (Part, LongPart),
    **{
        f"a field named {name}": (model(**{name: (int, 0)}), model(**{name: (str, "")}))
        for name in ("title", "default", "description", "properties", "$defs", "x-unchecked")
    },
}


@pytest.mark.parametrize("pair", SAME.values(), ids=SAME)
def test_what_makes_no_new_version(pair):
    one, other = (typed(model(value=each)) for each in pair)
    assert (version(one), version(nested(one))) == (version(other), version(nested(other)))


@pytest.mark.parametrize("pair", DIFFERENT.values(), ids=DIFFERENT)
def test_a_change_in_what_the_model_accepts_makes_a_new_version(pair):
    one, other = (typed(model(value=each)) for each in pair)
    assert version(one) != version(other)
    assert version(nested(one)) != version(nested(other))


def test_the_order_of_labels_and_targets_is_no_part_of_a_version():
    one, other = routed({"x": ["b", "c"], "y": END}), routed({"y": END, "x": ["c", "b"]})

    assert (version(one), version(nested(one))) == (version(other), version(nested(other)))
    assert version(one) != version(routed({"y": ["b", "c"], "x": END}))


def test_the_pattern_that_some_releases_of_pydantic_give_a_decimal_is_ignored():
    text = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
    assert normal_form({"anyOf": [{"type": "number"}, text]}) == normal_form(
        {"anyOf": [{"type": "number"}, {"type": "string"}]}
    )


def test_models_that_all_refer_to_each_other_are_each_described_once():
    names = [f"m{number}" for number in range(30)]
    links = {name: {"$ref": f"#/$defs/{name}"} for name in names}
    schema = {"$ref": "#/$defs/m0", "$defs": {name: {"properties": links, "required": [name]} for name in names}}

    assert len(normal_form(schema)["parts"]) == len(names)


@pytest.mark.parametrize("keyword", ["$ref", "anyOf"])
def test_a_definition_that_is_only_itself_has_a_normal_form(keyword):
    ref = {"$ref": "#/$defs/a"}
    assert normal_form({**ref, "$defs": {"a": ref if keyword == "$ref" else {"anyOf": [ref]}}}) != normal_form({})
