"""Finds the blobs that a text refers to."""

from __future__ import annotations

import re

from wavegraph.model.blobs import ID_PATTERN, ID_PREFIX

ID = re.compile(ID_PATTERN)
"""A blob's id. It looks the same at any depth of JSON in JSON, so references are found without parsing."""


def blobs_in(*texts: str) -> list[str]:
    """The ids in these texts, each once. The texts must be plain: call this before they are encrypted."""
    return sorted({found for text in texts if ID_PREFIX in text for found in ID.findall(text)})
