"""Clearing the cache."""

from __future__ import annotations

from wavegraph.client.cluster import ClusterStore
from wavegraph.model.requests import Requester
from wavegraph.model.topology import Topology
from wavegraph.values.cache_keys import cached_nodes, nodes_meant
from wavegraph.values.submission import check_id


def clear_cache(cluster: ClusterStore, topology: Topology, node: str | None, requester: Requester) -> int:
    """`node` may be one that only another version of the graph caches, since its entries outlive a deploy."""
    if node is not None:
        versions = [topology, *map(cluster.catalog.topology, cluster.catalog.versions(topology.name))]
        cached = [name for version in versions for name in cached_nodes(version)]
        nodes_meant(topology.name, cached, check_id(node, "a node's name"), "node")
    return cluster.cache.clear(topology.name, node, requester)
