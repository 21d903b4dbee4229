"""A run's labels: names with text values, by which runs are found. They are fixed when the run is submitted."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypeAlias
from uuid import UUID

from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import is_unicode, storable
from wavegraph.model.topology import Topology

Labels: TypeAlias = Mapping[str, str | int | float | UUID]

MOST_LABELS = 16
LONGEST_NAME = 64
LONGEST_VALUE = 256


def check_labels(labels: object) -> dict[str, str]:
    """The labels with each value as text, so that 42 and "42" are one value."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise InvalidInput(f"labels must be a dict, such as {{'customer': '42'}}, not {_shown(labels)}")
    if len(labels) > MOST_LABELS:
        raise InvalidInput(f"there are {len(labels):,} labels, and the limit is {MOST_LABELS}")
    return {check_label_name(name): _text_of(name, value) for name, value in labels.items()}


def check_label_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or "=" in name or not is_unicode(name):
        raise InvalidInput(f"a label's name must be 1 to {LONGEST_NAME} characters without '=', not {_shown(name)}")
    return name


def labels_in(topology: Topology, texts: Mapping[str, str]) -> dict[str, object]:
    """The values of the keys that the graph names as labels, given each key's JSON. A null counts as missing."""
    return {key: json.loads(texts[key]) for key in topology.labels if texts.get(key, "null") != "null"}


def parse_labels(words: list[str] | None) -> dict[str, str]:
    """Read labels that are written as `NAME=VALUE`, as in a command or a URL."""
    labels: dict[str, str] = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals:
            raise InvalidInput(f"a label is written as NAME=VALUE, not {_shown(word)}")
        if labels.setdefault(name, value) != value:
            raise InvalidInput(f"the label {name!r} is given two values, and a run has only one")
    return check_labels(labels)


def _text_of(name: str, value: object) -> str:
    if isinstance(value, bool | float):
        value = json.dumps(value)
    if not isinstance(value, str | int | UUID):
        raise InvalidInput(f"the label {name!r} must be text, a number or a UUID, not {_shown(value)}")
    if isinstance(value, int) and abs(value) >= 10**LONGEST_VALUE:  # Python refuses to print the largest.
        raise InvalidInput(f"the label {name!r} has more digits than the limit, which is {LONGEST_VALUE}")
    text = str.__str__(value) if isinstance(value, str) else str(value)  # An enum's member counts as its value.
    if len(text) > LONGEST_VALUE:
        raise InvalidInput(f"the label {name!r} has {len(text):,} characters, and the limit is {LONGEST_VALUE}")
    if not is_unicode(text):
        raise InvalidInput(f"the label {name!r} is not valid Unicode: {text!r}")
    return text


def _shown(value: object) -> str:
    return storable(repr(value), 80)
