"""Finds the blobs that a text refers to."""

from __future__ import annotations

import re

ID_PREFIX = "blob_"
ID = re.compile(rf"{ID_PREFIX}[0-9a-f]{{32}}")
"""A blob's id. It looks the same at any depth of JSON in JSON, so references are found without parsing."""


def blobs_in(*texts: str) -> list[str]:
    """The ids in these texts, each once. The texts must be plain: call this before they are encrypted."""
    return sorted({found for text in texts if ID_PREFIX in text for found in ID.findall(text)})
