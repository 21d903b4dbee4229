"""Whatever the state model, a value that it rebuilds comes back equal, or is refused with its path."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Any
from uuid import UUID

from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import AfterValidator, BaseModel, Field, Json, SecretStr, computed_field, create_model, model_validator

from tests.behaviour.sketches import wire
from wavegraph import Graph, InvalidInput


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Computed(BaseModel):
    @computed_field
    def derived(self) -> int:
        return 1


class Before(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def nothing(cls, data):
        return data


@dataclass
class Shape:
    """A type, the values from which a model builds one, and whether JSON may lose any of it."""

    kind: Any
    values: st.SearchStrategy
    is_lossy: bool = False


WORDS = st.text(max_size=4)
LEAVES = [
    Shape(int, st.integers()),
    Shape(float, st.floats(allow_nan=False, allow_infinity=False)),
    Shape(bool, st.booleans()),
    Shape(str, WORDS),
    Shape(date, st.dates()),
    Shape(datetime, st.datetimes(timezones=st.none() | st.just(UTC))),
    Shape(timedelta, st.timedeltas(timedelta(-999), timedelta(999))),
    Shape(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Shape(UUID, st.uuids()),
    Shape(Colour, st.sampled_from(Colour)),
    Shape(set[int], st.sets(st.integers(), max_size=3)),
    Shape(dict[int, str], st.dictionaries(st.integers(), WORDS, max_size=2)),
    Shape(Json[list[int]], st.lists(st.integers(), max_size=2).map(str)),
    Shape(SecretStr, WORDS, is_lossy=True),
    Shape(Any, WORDS | st.dates() | st.tuples(st.integers()), is_lossy=True),
    Shape(date | str, WORDS | st.dates(), is_lossy=True),
    Shape(Annotated[int, AfterValidator(lambda n: 2 * n)], st.integers(), is_lossy=True),
]
NUMBERS = count()


@st.composite
def shapes(draw, depth):
    inner = draw(models(depth - 1) if depth and draw(st.booleans()) else st.sampled_from(LEAVES))
    kind, values = draw(
        st.sampled_from(
            [
                (inner.kind, inner.values),
                (list[inner.kind], st.lists(inner.values, max_size=2)),
                (tuple[inner.kind, int], st.tuples(inner.values, st.integers())),
                (dict[str, inner.kind], st.dictionaries(WORDS, inner.values, max_size=2)),
            ]
        )
    )
    return Shape(kind, values, inner.is_lossy)


@st.composite
def models(draw, depth):
    parts = {f"f{number}": draw(shapes(depth)) for number in range(draw(st.integers(1, 3)))}
    options = {name: draw(st.sampled_from([{}, {}, {}, {"alias": name.upper()}, {"exclude": True}])) for name in parts}
    model = create_model(
        f"Model{next(NUMBERS)}",
        __base__=draw(st.sampled_from([BaseModel, Computed, Before])),
        __cls_kwargs__={"extra": draw(st.sampled_from(["ignore", "forbid", "allow"])), "validate_by_name": True},
        **{name: (part.kind, Field(**options[name])) for name, part in parts.items()},
    )
    values = st.fixed_dictionaries({name: part.values for name, part in parts.items()}).map(model.model_validate)
    is_lossy = any(part.is_lossy or "exclude" in options[name] for name, part in parts.items())
    return Shape(model, values, is_lossy)


@settings(max_examples=100, suppress_health_check=[HealthCheck.too_slow])
@given(st.data(), models(depth=1), st.sampled_from(["output", "item", "input", "instance", "default"]))
def test_a_value_comes_back_equal_or_is_refused_with_its_path(data, shape, way):
    value, seen = [data.draw(shape.values)], []
    default = Field(default_factory=lambda: value if way == "default" else [])
    state = create_model("State", v=(list[shape.kind], default), indexes=(list[int], [0]))

    def read(given: state):
        seen.append(given.v)

    graph = Graph("generated", state=state).node("read", read)
    if way == "item":
        graph.map("make", value.__getitem__, over="indexes", key="v")
    else:
        graph.node("make", lambda _: {"v": value} if way == "output" else None)
    inputs = {"input": {"v": value}, "instance": state.model_construct(v=value)}
    try:
        refusal = wire(graph, "START > make > read").run(inputs.get(way))["errors"].get("make")
    except InvalidInput as error:
        refusal = str(error)

    if refusal:
        assert shape.is_lossy, refusal
        assert re.search(r"\b(v|results)\[0\]", refusal), refusal
    else:
        assert seen == [value]
