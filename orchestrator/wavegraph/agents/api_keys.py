"""API keys, which providers and HTTP libraries quote in their errors, and which no record may hold."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator

from pydantic_ai.models import Model

_ENDINGS = ("API_KEY", "_TOKEN", "_SECRET", "SECRET_ACCESS_KEY")
_SHORTEST = 12
"""Shorter keys are not masked: local servers take stand-ins such as "none", which ordinary text holds too."""


def keys_in_environment() -> list[str]:
    return [value for name, value in os.environ.items() if name.endswith(_ENDINGS) and len(value) >= _SHORTEST]


def keys_of(model: Model) -> Iterator[str]:
    """The API keys that were passed in code to the model's provider."""
    key = getattr(getattr(model, "client", None), "api_key", None)
    if isinstance(key, str) and len(key) >= _SHORTEST:
        yield key
    for fallback in getattr(model, "models", ()):
        yield from keys_of(fallback)


def without(keys: Iterable[str], json_text: str) -> str:
    for key in sorted(keys, key=len, reverse=True):
        json_text = json_text.replace(json.dumps(key, ensure_ascii=False)[1:-1], "[private]")
    return json_text
