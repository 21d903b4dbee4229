"""Writes JSON that holds users' values. Pydantic's encoder refuses a lone surrogate, which a state may have."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from starlette.responses import JSONResponse


class Json(JSONResponse):
    def render(self, content: object) -> bytes:
        return to_json(content)


def to_json(value: object) -> bytes:
    """Encode as one line of ASCII, so that no reader of server-sent events finds a line break in it."""
    return json.dumps(value, separators=(",", ":"), default=_members).encode()


def _members(value: object) -> object:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, BaseModel) else to_jsonable_python(value)
