"""Encodes values that a model will rebuild, so that they come back equal or are refused with their path.

A model has two JSON forms. Its display form is what untyped state holds, and is kept wherever it comes back equal.
Its round-trip form leaves out computed fields and writes `Json` fields as text.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from operator import getitem
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import is_private, public
from wavegraph.model.text import first_problem, key_path
from wavegraph.values.encoding import decode_all, dump_instance, dumps, encode, encode_field
from wavegraph.values.input_mistakes import ignored_aliases
from wavegraph.values.round_trip import Loss, adapter_of, holds, is_instance, loss, loss_in_instances, rebuild

ADVICE = "Only what a model's JSON holds reaches the next node"


def validate(model: type[BaseModel], texts: Mapping[str, str], what: str) -> BaseModel:
    """The state as an instance of its model. A refusal calls the state `what`."""
    try:
        return _rebuild_state(model, texts)
    except ValidationError as error:
        raise InvalidInput(f"{what} does not fit {model.__name__}: {first_problem(error)}") from None


def _rebuild_state(model: type[BaseModel], texts: Mapping[str, str]) -> BaseModel:
    keys = (key for key in texts if not is_private(key) and (key != "errors" or key in model.model_fields))
    state: BaseModel = rebuild(adapter_of(model), "{" + ",".join(f"{dumps(key)}:{texts[key]}" for key in keys) + "}")
    return state


@dataclass(frozen=True)
class FieldEncoder:
    """Encodes values for one field of a state model, or for a part of that field."""

    model: type[BaseModel]
    field: str
    steps: tuple[str | int, ...] = (0,)
    """The path to the value from a list of the field's values: `(0, 0)` for an item of a list field."""

    def encode(self, value: object, name: str) -> str:
        """The JSON text of a value for this place. A refusal calls it `name`."""
        try:
            text = encode(value, name)  # which refuses a value that contains itself, before anything else walks it
        except InvalidInput:
            with suppress(Exception):  # the first refusal names the path, so it is the one to raise
                if dumped := self._dumped_by_field(value, name):
                    return dumped
            raise
        if not holds(value, is_instance):
            return text
        return self.choose(value, name, text, lambda: encode(value, name, partial(dump_instance, round_trip=True)))

    def _dumped_by_field(self, value: object, name: str) -> str | None:
        """The JSON that the field's type writes for a value such as a set or a URL, if that comes back equal."""
        if holds(value, lambda part: isinstance(part, Iterator)):  # pydantic would read it, and it may never end
            return None
        adapter, whole = _field_adapter(self.model, self.field), self._in_place(value)
        dumped = adapter.dump_python(whole, mode="json", by_alias=False, round_trip=True, warnings=False)
        if loss(whole, rebuild(adapter, dumps(dumped))):
            return None
        return encode(reduce(getitem, self.steps, dumped), name)

    def choose(self, value: object, name: str, display: str, round_trip: Callable[[], str]) -> str:
        """Pick the JSON form that comes back equal. If the field takes neither, validating the state will say why."""
        found = None
        for is_second_try in (False, True):
            text = round_trip() if is_second_try else display
            with suppress(Exception):  # a validator that reads other fields may raise anything without them
                if not (found := self._loss(value, text)):
                    return text
        if found:
            raise _refusal(name, Loss(found.steps[len(self.steps) :], found.problem))
        return display

    def _loss(self, value: object, text: str) -> Loss | None:
        adapter, value = _field_adapter(self.model, self.field), self._in_place(value)
        rebuilt = rebuild(adapter, dumps(self._in_place(json.loads(text))))
        if found := loss_in_instances(value, rebuilt):
            # What the field's own validators do to the value, such as sorting a list, is no loss.
            with suppress(Exception):
                return loss_in_instances(adapter.validate_python(deepcopy(value)), rebuilt) and found
        return found

    def _in_place(self, value: object) -> object:
        """The value inside the lists and dicts that `steps` leads through."""
        for step in reversed(self.steps):
            value = [value] if step == 0 else {step: value}
        return value


@lru_cache(maxsize=1024)
def _field_adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    """An adapter for a list of the field's values. It skips whole-value rules, as a reducer or map gives a part."""
    field = model.model_fields[name]
    rules = [
        rule
        for rule in field.metadata
        if not (isinstance(rule, AfterValidator) or hasattr(rule, "min_length") or hasattr(rule, "max_length"))
    ]
    shape: Any = Annotated[field.annotation, *rules, Field(discriminator=field.discriminator)]
    return TypeAdapter(list[shape], config=model.model_config)


def defaults_of(model: type[BaseModel], texts: dict[str, str], what: str) -> dict[str, str]:
    """The JSON of the defaults of the keys that `texts` leaves out.

    A default that cannot be stored, such as a secret, stays out of the state if the model gives it again each time.
    """
    state, defaults = validate(model, texts, what), {}
    for steps, name in ignored_aliases(decode_all(public(texts)), state):
        raise InvalidInput(
            f"{what} has {key_path('', steps)}, which is an alias and would be ignored. "
            f"Use the field's name, {name!r}, or pass {model.__name__}.model_validate(data)"
        )

    def is_constant(key: str) -> bool:
        is_made = model.model_fields[key].default_factory is not None
        return not (is_made and loss(getattr(state, key), getattr(validate(model, texts, what), key)))

    for key in (key for key in model.model_fields if key not in texts):
        try:
            if (text := _field_text(state, key)) is not None:
                defaults[key] = text
            elif not is_constant(key):
                defaults[key] = FieldEncoder(model, key).encode(getattr(state, key), key)
        except InvalidInput:
            if not is_constant(key):
                raise
    unfit = _unfit_defaults(model, texts | defaults, defaults)
    return {key: text for key, text in defaults.items() if not (key in unfit and is_constant(key))}


def state_of(instance: BaseModel) -> dict[str, str]:
    """The JSON of each field of an instance of the state model. Its private attributes are not looked at."""
    model, texts = type(instance), {}
    for key in model.model_fields:
        try:
            if (text := _field_text(instance, key)) is not None:
                texts[key] = text
        except InvalidInput:
            if key in instance.model_fields_set:
                raise
    texts |= {key: text for key in instance.model_extra or () if (text := encode_field(instance, key)) is not None}
    unfit = _unfit_defaults(model, texts, model.model_fields.keys() - instance.model_fields_set)
    texts = {key: text for key, text in texts.items() if key not in unfit}
    rebuilt = validate(model, texts, "the JSON of the input")
    for key in model.model_fields:
        value = getattr(instance, key)
        is_stored_default = key in texts and key not in instance.model_fields_set  # which no validator has seen yet
        if not is_stored_default and (found := loss(value, getattr(rebuilt, key))):
            raise _refusal(key, found)
    return texts


def _field_text(state: BaseModel, key: str) -> str | None:
    """The JSON of one field of the state, or `None` if the model leaves the field out of its JSON."""
    if (display := encode_field(state, key)) is None:
        return None
    value, round_trip = getattr(state, key), partial(encode_field, state, key, round_trip=True)
    if not holds(value, is_instance) and round_trip() == display:
        return display
    return FieldEncoder(type(state), key).choose(value, key, display, lambda: round_trip() or display)


def _unfit_defaults(model: type[BaseModel], texts: Mapping[str, str], defaults: Collection[str]) -> set[str]:
    """The defaults that the model would refuse as input, as in `due: date = None`. pydantic does not check them."""
    doubtful = {key for key in defaults if key in texts and not _field_takes(model, key, texts[key])}
    if doubtful:
        try:
            _rebuild_state(model, texts)
        except ValidationError as error:
            return doubtful & {each["loc"][0] for each in error.errors() if each["loc"]}
    return set()


def _field_takes(model: type[BaseModel], key: str, text: str) -> bool:
    with suppress(Exception):
        return bool(rebuild(_field_adapter(model, key), f"[{text}]"))
    return False


def _refusal(name: str, found: Loss) -> InvalidInput:
    return InvalidInput(f"{key_path(name, found.steps)} {found.problem}. {ADVICE}")
