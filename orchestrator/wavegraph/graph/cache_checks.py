"""What keeps a node from being cached."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import BaseModel

from wavegraph.graph.declaration import Declaration, DeclaredNode
from wavegraph.model.caching import Cache
from wavegraph.model.text import did_you_mean, listing


def cache_problems(node: DeclaredNode, graph: Declaration) -> Iterator[str]:
    cache, model = node.options.get("cache"), graph.model
    if not isinstance(cache, Cache):
        return
    if isinstance(node.body, Declaration):
        yield "a subgraph takes no cache: put it on the nodes inside"
    if node.undo:
        yield "it cannot have both cache= and undo=, because a hit would be undone although it did nothing"
    if unnamed := sorted(node.reads - {*cache.keys, *(["item"] if node.map else [])}):
        yield f"it reads {listing(unnamed)}, which its Cache must name, since a cached node is given no other key"
    if isinstance(model, type) and issubclass(model, BaseModel) and model.model_config.get("extra") != "allow":
        for key in sorted(set(cache.keys) - model.model_fields.keys()):
            hint = did_you_mean(key, model.model_fields)
            yield f"its Cache names {key!r}, which is no field of {model.__name__}.{hint}"
