"""What a task reads: its snapshot, its journal and its answers."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeVar

from pydantic import BaseModel

from wavegraph.model.commands import Task, UndoneVisit
from wavegraph.model.state import Ref, State, is_private, public
from wavegraph.values.cache import ByteCache
from wavegraph.values.encoding import decode_all
from wavegraph.values.record import Record
from wavegraph.values.state_models import validate

_WORTH_SHARING = 1024
_DECODED: ByteCache[Any] = ByteCache(32 * 2**20)
"""The states and lists that the items of maps share."""
_STRINGS: ByteCache[Any] = ByteCache(3 * 2**20)
"""Long strings. It is small, since a loop that keeps changing one would fill it with old copies."""
os.register_at_fork(after_in_child=_DECODED.clear)
os.register_at_fork(after_in_child=_STRINGS.clear)

T = TypeVar("T")

_Texts: TypeAlias = tuple[tuple[str, str], ...]


@dataclass(slots=True)
class Inputs:
    """Values are JSON texts, and private ones are handles into `private`."""

    state: dict[str, str]
    output: dict[str, str]
    journal: dict[str, str]
    answers: dict[str, str]
    private: Mapping[str, Any] = field(repr=False)
    """Private values by handle. Those that the caller gave are stored by name."""
    undone_journal: dict[str, str] = field(default_factory=dict)
    """For an undo, the journal of the visit that it undoes."""

    @classmethod
    def read(cls, task: Task, refs: Mapping[str, Ref], record: Record, private: Mapping[str, Any]) -> Inputs:
        """Load a task's inputs from the record. `refs` is the state of its snapshot."""
        state = record.texts({**refs, "errors": task.snapshot.errors})
        state = {name: name for name in task.private if name in private} | state
        output = record.texts(task.output) if task.output else {}
        answers = record.texts(task.answers) if task.answers else {}
        undone_journal = _journal(record, task.undoes) if task.undoes else {}
        return cls(state, output, _journal(record, task), answers, private, undone_journal)


def _journal(record: Record, visit: Task | UndoneVisit) -> dict[str, str]:
    if not visit.steps:
        return {}
    return record.texts({each.name: each.value for each in record.journal_of(visit.identity, visit.steps)})


def own_copy(texts: Mapping[str, str], private: Mapping[str, Any], shared: Collection[str] = ()) -> State:
    """Decode a state that its reader may change. Long strings, and the read-only `shared` keys, come from a cache."""
    own, ready = public(texts), private_values(texts, private)
    for key, text in own.items():
        if key in shared or (len(text) > _WORTH_SHARING and text[0] == '"'):
            own[key], ready[key] = "null", _frozen_value(text)  # the placeholder keeps the order of the keys
    return decode_all(own) | ready


def own_model(texts: Mapping[str, str], private: Mapping[str, Any], model: type[BaseModel]) -> BaseModel:
    """`own_copy` for a function that takes the state as a model."""
    return _with_private(validate(model, texts, "the state"), texts, private)


def shared_copy(texts: Mapping[str, str], private: Mapping[str, Any]) -> State:
    """Return a read-only state for the items of a map. It is decoded once for all of them."""
    return _FrozenDict(_frozen_state(tuple(public(texts).items())) | private_values(texts, private))


def shared_model(texts: Mapping[str, str], private: Mapping[str, Any], model: type[BaseModel]) -> BaseModel:
    """`shared_copy` for items that take the state as a model, which is validated only once."""
    return _with_private(_frozen_model(model, tuple(public(texts).items())).model_copy(), texts, private)


def private_values(texts: Mapping[str, str], private: Mapping[str, Any]) -> State:
    """Return the state's private values. A resume loses the handles, so a value given by name replaces them."""
    found = ((key, handle if handle in private else key) for key, handle in texts.items() if is_private(key))
    return {key: private[name] for key, name in found if name in private}


def _with_private(state: BaseModel, texts: Mapping[str, str], private: Mapping[str, Any]) -> BaseModel:
    for key, value in private_values(texts, private).items():
        if key in state.__private_attributes__:
            setattr(state, key, value)
    return state


def _frozen_value(text: str) -> Any:
    return _shared(_STRINGS if text[0] == '"' else _DECODED, text, len(text), lambda: _freeze(json.loads(text)))


def _frozen_state(texts: _Texts) -> State:
    return _shared(_DECODED, texts, _size(texts), lambda: {key: _freeze(json.loads(text)) for key, text in texts})


def _frozen_model(model: type[BaseModel], texts: _Texts) -> BaseModel:
    def build() -> BaseModel:
        valid = validate(model, dict(texts), "the state")
        return valid.model_copy(update={key: _freeze(value) for key, value in valid if type(value) in (dict, list)})

    return _shared(_DECODED, (model, texts), _size(texts), build)


def _size(texts: _Texts) -> int:
    return sum(len(key) + len(text) for key, text in texts)


def _shared(cache: ByteCache[Any], key: Hashable, size: int, decode: Callable[[], T]) -> T:
    """Decode once for all the tasks of this process. `size` is that of the JSON."""
    if (value := cache.get(key)) is None:
        cache.put(key, value := decode(), size)
    return value


def _freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return _FrozenDict((key, _freeze(each)) for key, each in value.items())
    return _FrozenList(map(_freeze, value)) if isinstance(value, list) else value


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("the items of a map share one state, so it is read-only. Change a copy.")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:  # so that `copy` and `deepcopy` give something that can be changed
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
