"""A run's labels in Redis: two fields of its hash, and an index for each name and value.

They are not in the record, because the previous release would erase them from it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress

from wavegraph.model.codec import digest


def label_digests(labels: Mapping[str, str]) -> list[str]:
    """The names of their indexes."""
    return [digest(f"{name}={value}") for name, value in labels.items()]


def label_fields(labels: Mapping[str, str]) -> dict[str, str]:
    return {"labels": json.dumps(labels), "labelled": " ".join(label_digests(labels))} if labels else {}


def labels_of(field: str | None) -> dict[str, str]:
    """A damaged field gives no labels, so that one run cannot spoil a list of many."""
    with suppress(ValueError, AttributeError):
        return {name: str(value) for name, value in json.loads(field or "{}").items()}
    return {}
