"""Decides whether the annotation of a function's parameter asks for the state model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel


def names_model(annotation: object, model: type[BaseModel], call: Callable[..., Any]) -> bool:
    """True for the model or a base of it, also behind an alias, `Annotated`, `| None` or quotes."""
    if isinstance(annotation, str) and annotation.split(".")[-1] == model.__name__:
        return True  # its module may be imported only for type checkers
    holder = SimpleNamespace(__annotations__={"state": annotation})
    try:
        hint = get_type_hints(holder, _globals_of(call), {model.__name__: model})["state"]
    except Exception:  # an annotation that is text can hold any expression
        return False
    if type(hint).__name__ == "TypeAliasType":  # the `type` statement, or its backport
        return names_model(hint.__value__, model, call)
    if get_origin(hint) in (Union, UnionType):
        return all(names_model(each, model, call) for each in get_args(hint) if each is not NoneType)
    return hint in model.__mro__ and issubclass(hint, BaseModel)


def _globals_of(call: Callable[..., Any]) -> dict[str, Any]:
    call = inspect.unwrap(call)
    if isinstance(call, partial):
        return _globals_of(call.func)
    function = call if inspect.isroutine(call) else inspect.unwrap(type(call).__call__)
    return getattr(function, "__globals__", {})
