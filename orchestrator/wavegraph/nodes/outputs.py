"""Turns what a node returns into JSON, in the form that the state model will rebuild."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from wavegraph.exceptions import WavegraphWarning
from wavegraph.model.commands import Task
from wavegraph.model.text import did_you_mean
from wavegraph.nodes.program import Program
from wavegraph.values.encoding import encode
from wavegraph.values.state_models import FieldEncoder


def encode_output(root: Program, task: Task, key: str, value: object) -> str:
    """The JSON of a public key that a node set. Warns if the node's graph is typed and no model has the key."""
    if encoder := _encoder_of(root, task.path, key, ()):
        return encoder.encode(value, key)
    model = root.at(task.path).model
    if model and model.model_config.get("extra", "ignore") in ("ignore", None):
        message = (
            f"node {task.node!r} returned the key {key!r}, which {model.__name__} does not have, "
            f"so a node that takes the model will not see it.{did_you_mean(key, model.model_fields)}"
        )
        warnings.warn(message, WavegraphWarning, stacklevel=1)
    return encode(value, key)


def encode_item(root: Program, task: Task, value: object) -> str:
    """The JSON of what the function of a map returned for one item."""
    key, name = root.at(task.path).topology.specs[task.node].key, f"results[{task.item}]"
    assert key
    encoder = _encoder_of(root, task.path, key, (0,))
    return encoder.encode(value, name) if encoder else encode(value, name)


def _encoder_of(root: Program, path: Sequence[str], key: str, steps: tuple[str | int, ...]) -> FieldEncoder | None:
    """Where the nearest model rebuilds a value that stands at `steps` inside `key`, in the graph at `path`."""
    if encoder := _encoder_within(root.at(path), key, steps):
        return encoder
    if not path:
        return None
    spec = root.at(path[:-1]).topology.specs[path[-1]]
    outer = spec.outer_key(key)
    if outer is None or (spec.map and spec.map.result_key not in (None, key)):  # the key never leaves the subgraph
        return None
    if spec.map and spec.key:
        outer, steps = spec.key, (0, *steps) if spec.map.result_key else (0, outer, *steps)
    return _encoder_of(root, path[:-1], outer, steps)


def _encoder_within(program: Program, key: str, steps: tuple[str | int, ...]) -> FieldEncoder | None:
    if program.model and key in program.model.model_fields:
        return FieldEncoder(program.model, key, (0, *steps))
    for name, inner in program.subgraphs.items():
        spec = program.topology.specs[name]
        mapping = spec.map
        if mapping and mapping.over == key and inner.model and mapping.item_key in inner.model.model_fields:
            return FieldEncoder(inner.model, mapping.item_key, steps)
        for inner_key in spec.inner_keys(key):
            if encoder := _encoder_within(inner, inner_key, steps):
                return encoder
    return None
