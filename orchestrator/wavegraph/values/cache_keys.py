"""Names the entries of the cache by the values that a node is given."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from wavegraph.exceptions import InvalidInput
from wavegraph.model.caching import CacheSpec
from wavegraph.model.codec import digest
from wavegraph.model.state import Ref, is_stored
from wavegraph.model.text import did_you_mean, full_name
from wavegraph.model.topology import Topology
from wavegraph.values.encryption import keyed
from wavegraph.values.record import Record

_DIGEST_LENGTH = len(digest())


def prefix_of(graph: str, node: str | None = None) -> str:
    """What the names of a graph's entries start with, or those of the node or subgraph that has this full name."""
    return quote(graph, safe="") + "/" + ("" if node is None else quote(node) + "/")


def prefixes_of(entry: str) -> list[str]:
    """Each prefix by which the entry can be cleared."""
    return [entry[: index + 1] for index, character in enumerate(entry) if character == "/"]


def entry_name(
    graph: str, path: list[str], node: str, cache: CacheSpec, values: Mapping[str, str], item: str | None, key_id: str
) -> str:
    """`values` and `item` are digests. A named key that the state lacks is left out, so it differs from null."""
    identity = json.dumps([graph, path, node, cache.version, cache.keys, values, item])
    return prefix_of(graph, full_name(path, node)) + keyed(digest(identity), key_id)


def value_digest(record: Record, ref: Ref) -> str:
    """The same for equal values, whatever the order of their keys and however they are stored."""
    known = _digests_of(ref) if is_stored(ref) else {}
    if "whole" not in known:
        known["whole"] = _digest(record.value(ref))
    return known["whole"]


def item_digest(record: Record, ref: Ref, index: int) -> str:
    """`value_digest` of one item of a list."""
    known = _digests_of(ref)
    if "items" not in known:
        known["items"] = "".join(map(_digest, record.value(ref)))
    return known["items"][index * _DIGEST_LENGTH : (index + 1) * _DIGEST_LENGTH]


@lru_cache(maxsize=128)
def _digests_of(ref: Ref) -> dict[str, str]:
    """Where a value's digests are kept, so that a map reads its list and its named keys once, and not for each item."""
    return {}


def _digest(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True))


def cached_nodes(topology: Topology, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The full names of the graph's cached nodes, at any depth."""
    for node in topology.nodes:
        if node.cache:
            yield full_name(path, node.name)
        elif node.graph:
            yield from cached_nodes(node.graph, (*path, node.name))


def nodes_meant(graph: str, cached: list[str], name: str, parameter: str) -> list[str]:
    """Those of the `cached` nodes that a name stands for: the node itself, or all that are inside a subgraph."""
    if found := [each for each in cached if f"{each}/".startswith(f"{name}/")]:
        return found
    raise InvalidInput(f"{parameter} names {name!r}, which is no cached node of {graph!r}.{did_you_mean(name, cached)}")
