"""Names a value by its content, so that it is stored once however often it is used."""

from __future__ import annotations

from collections.abc import MutableMapping
from uuid import uuid4

from wavegraph.model.codec import digest
from wavegraph.model.state import HANDLE, STORED, Ref

_LONGEST_INLINE = 64


def refer(text: str, values: MutableMapping[Ref, str]) -> Ref:
    """The ref for a JSON text. The text is added to `values`, unless it is short enough to be its own ref."""
    if len(text) <= _LONGEST_INLINE:
        return text
    ref = STORED + digest(text)
    values[ref] = text
    return ref


def new_handle() -> Ref:
    """The ref for a private value. It is random, so it says nothing about the value."""
    return HANDLE + uuid4().hex
