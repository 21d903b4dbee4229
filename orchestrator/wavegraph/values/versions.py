"""A graph's version: a hash of its topology that depends on the user's code alone."""

from __future__ import annotations

import json
from dataclasses import replace

from wavegraph.model.codec import digest
from wavegraph.model.topology import TOPOLOGY, NodeSpec, Topology
from wavegraph.values.early_check import UNCHECKED
from wavegraph.values.normal_form import normal_form


def version_of(topology: Topology) -> str:
    """The canonical version of a topology, which an earlier release may have published under another version.

    Two versions are *equivalent* if their topologies have the same canonical version.
    """
    return _hash(json.loads(TOPOLOGY.dump(_normalised(topology))))


def legacy_version_of(topology: Topology) -> str:
    """The version that the first release would give it in this process. That release hashed a topology as it is."""
    text = TOPOLOGY.dump(topology)
    return _hash(json.loads(text, object_pairs_hook=lambda pairs: dict(each for each in pairs if each[0] != UNCHECKED)))


def _normalised(topology: Topology) -> Topology:
    """The order of the nodes stays, because their outputs are merged in it. The compiler sorts edges and reducers."""
    schema = None if topology.schema is None else normal_form(topology.schema)
    return replace(topology, nodes=tuple(map(_normalised_node, topology.nodes)), schema=schema, archive_retention=None)


def _normalised_node(node: NodeSpec) -> NodeSpec:
    routes = node.routes and {label: tuple(sorted(targets)) for label, targets in sorted(node.routes.items())}
    return replace(node, routes=routes, graph=node.graph and _normalised(node.graph))


def _hash(data: object) -> str:
    """The JSON is spelt as the first release spelt it, so a graph that was in normal form already keeps its version."""
    return digest(json.dumps(data, separators=(",", ":"), ensure_ascii=False))[:12]
