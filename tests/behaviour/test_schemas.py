"""The early check against a JSON Schema refuses only what the type would, for inputs and answers alike."""

import json
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

import pytest
from jsonschema import Draft202012Validator, FormatChecker
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    Json,
    OnErrorOmit,
    SecretStr,
    SkipValidation,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from tests.behaviour.sketches import alone
from wavegraph import START, Graph, GraphError, InvalidInput, request_human_input
from wavegraph.values.schemas import check, schema_of


class Lenient(Enum):
    RED = "red"

    @classmethod
    def _missing_(cls, value):
        return cls.RED


class Renamed(BaseModel):
    new: int

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"new": data["old"]} if "old" in data else data


class Split(BaseModel):
    tags: list[str]

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, tags):
        return tags.split(",") if isinstance(tags, str) else tags


class Pair(NamedTuple):
    a: int


ACCEPTED = {
    "cents": (Annotated[float, Field(multiple_of=0.01)], 19.99),
    "letters": (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë"),
    "flags": (Annotated[str, Field(pattern=re.compile("^abc$", re.I))], "ABC"),
    "keys": (dict[Annotated[str, Field(pattern=r"^\p{L}+$")], int], {"Zoë": 1}),
    "uuid": (UUID, UUID(int=7).hex),
    "naive": (datetime, "2030-01-05 10:00"),
    "exponent": (Annotated[Decimal, Field(max_digits=5)], "1e2"),
    "stripped": (Annotated[str, StringConstraints(strip_whitespace=True, max_length=2, pattern="^ab$")], " ab "),
    "repeats": (Annotated[set[int], Field(max_length=1)], [1, 1]),
    "bytes": (Annotated[bytes, Field(min_length=2)], "é"),
    "enum": (Lenient, "RED"),
    "before": (Annotated[int, BeforeValidator(int)], "3"),
    "after": (Annotated[str, AfterValidator(lambda text: text[:1]), Field(max_length=1)], "long"),
    "renamed": (Renamed, {"old": 1}),
    "split": (Split, {"tags": "a,b"}),
    "pair": (Pair, {"a": 1}),
    "omitted": (list[OnErrorOmit[int]], ["x"]),
    "hidden": (int | SkipJsonSchema[str], "x"),
    "described": (Annotated[int, WithJsonSchema({"type": "string"})], 1),
    "hinted": (Annotated[str, Field(json_schema_extra={"enum": ["a"]})], "b"),
    "skipped": (SkipValidation[int], "x"),
}
Wide = create_model("Wide", **{name: (kind, ...) for name, (kind, _) in ACCEPTED.items()})
GOOD = {name: value for name, (_, value) in ACCEPTED.items()}

taking = alone("taking", None, state=Wide)
asking = alone("asking", lambda _: {"cents": request_human_input("Well?", schema=Wide).cents})


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_check_passes_what_the_model_accepts(name):
    model = create_model("One", v=(ACCEPTED[name][0], ...))

    assert alone("g", None, state=model).run({"v": GOOD[name]})["_status"] == "done"


def test_inputs_and_answers_are_alike(driver):
    assert driver.run(taking, GOOD)["_status"] == "done"
    with pytest.raises(InvalidInput, match="cents: Input should be a multiple"):
        driver.run(taking, GOOD | {"cents": 19.995})

    [question] = driver.run(asking)["_interrupts"]
    with pytest.raises(InvalidInput, match="does not fit its schema: uuid"):
        driver.answer(question["id"], GOOD | {"uuid": "7"})
    [again] = driver.answer(question["id"], GOOD | {"letters": "123"})["_interrupts"]
    assert "letters: String should match" in again["question"]
    assert driver.answer(again["id"], GOOD)["cents"] == 19.99


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, "3"),
        (Annotated[int, Field(gt=0)], 0),
        (Annotated[str, Field(max_length=2)], "abc"),
        (Literal["a"], "b"),
        (date, "soon"),
        (datetime, "2030-13-01T00:00"),
        (list[Split], [{}]),
        (tuple[int, int], [1, 2, 3]),
    ],
    ids=str,
)
def test_what_the_type_is_certain_to_refuse_is_refused_early(kind, value):
    with pytest.raises(InvalidInput, match="does not fit its schema"):
        check(value, schema_of(kind), "it", of_type=True)


Level = IntEnum("Level", ["LOW", "HIGH"])
SCALARS = [3, 1, 0, 1.0, 2.5, 86400, True, None, [], {}, "3", " 3 ", "1", "2.5", "inf", "yes", "many", "", "2030-01-05"]


@pytest.mark.parametrize("kind", [int, float, bool, str, Level, date, datetime, time, timedelta, int | None], ids=str)
def test_the_check_of_a_scalar_answer_agrees_with_the_type(kind):
    def accepts(judge, *arguments, **options):
        try:
            judge(*arguments, **options)
        except (InvalidInput, ValidationError):
            return False
        return True

    by_check = [each for each in SCALARS if accepts(check, each, schema_of(kind), "it", of_type=True, lax=True)]

    assert by_check == [each for each in SCALARS if accepts(TypeAdapter(kind).validate_json, json.dumps(each))]


class Refund(BaseModel, extra="forbid"):
    in_cents: int = Field(alias="inCents")


refunding = alone("refunding", lambda _: {"cents": request_human_input("How much?", schema=list[Refund])[0].in_cents})


def test_an_answer_may_use_an_alias_and_give_a_number_as_text(driver):
    [question] = driver.run(refunding)["_interrupts"]

    for wrong, problem in [({}, "'in_cents' is a required"), ({"in_cents": "many"}, "not of type 'integer'")]:
        with pytest.raises(InvalidInput, match=problem):
            driver.answer(question["id"], [wrong])
    assert driver.answer(question["id"], [{"inCents": "3"}])["cents"] == 3


def test_an_unknown_key_does_not_stand_for_a_field_of_a_type_without_aliases(driver):
    [question] = driver.run(asking)["_interrupts"]

    with pytest.raises(InvalidInput, match="is a required property"):
        driver.answer(question["id"], {"cnets": 1})


class Ordinary(BaseModel):
    model_config = {"extra": "forbid", "str_strip_whitespace": True, "json_schema_extra": {"examples": [{}]}}
    name: Annotated[str, Field(max_length=9, examples=["a"]), AfterValidator(str.lower)]
    note: str = Field("", json_schema_extra={"format": "textarea"})
    rich: tuple[HttpUrl, Path, Decimal, SecretStr, UUID, Json[int], set[date], Pair]
    child: "Ordinary | None" = None


def test_an_ordinary_model_publishes_pydantics_own_schema_and_so_keeps_its_version():
    assert repr(schema_of(Ordinary)) == repr(TypeAdapter(Ordinary).json_schema(by_alias=False))


by_hand = alone("by_hand", lambda state: {"got": request_human_input("Well?", schema=state["schema"])})


def test_a_schema_written_by_hand_is_applied_whole(driver):
    schema = {"multipleOf": 0.01, "pattern": "^a", "format": "email"}
    [question] = driver.run(by_hand, {"schema": schema})["_interrupts"]

    for wrong in (19.995, "b@example.com", "a"):
        with pytest.raises(InvalidInput, match="does not fit its schema"):
            driver.answer(question["id"], wrong)
    assert driver.answer(question["id"], 19.99)["got"] == 19.99


@pytest.mark.parametrize("of_type", [True, False])
def test_a_library_that_teaches_jsonschema_a_format_changes_no_verdict(monkeypatch, of_type):
    for checkers in (FormatChecker.checkers, Draft202012Validator.FORMAT_CHECKER.checkers):
        monkeypatch.setitem(checkers, "hostname", (lambda _: False, ()))

    with pytest.raises(InvalidInput, match=r"\[1\]: 7 is not of type"):
        check(["host", 7], {"items": {"format": "hostname", "type": "string"}}, "it", of_type=of_type)
    check(["host"], {"items": {"format": "hostname"}}, "it", of_type=of_type)


@pytest.mark.parametrize("ref", ["#/$defs/gone", "#gone", "other.json"])
def test_a_dangling_ref_is_refused_when_it_is_declared(ref):
    schema = {"properties": {"a": {"items": {"$ref": ref}}}}
    state = create_model("State", v=Annotated[int, WithJsonSchema({"$ref": ref})])

    assert "leads to no part" in by_hand.run({"schema": schema})["errors"]["only"]
    for graph in (Graph("g").ask("q", "Well?", key="k", schema=schema).edge(START, "q"), alone("g", None, state=state)):
        with pytest.raises(GraphError, match="leads to no part"):
            graph.check()


def test_a_ref_that_leads_somewhere_and_data_that_looks_like_one_are_accepted():
    schema = {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}, "default": {"$ref": "data"}}

    assert schema_of(schema) == schema
