"""The builder, and the checks that turn what was declared into something that can run."""

from wavegraph.graph.builder import Graph
from wavegraph.graph.node import Node

GraphNode = Node

__all__ = ["Graph", "GraphNode", "Node"]
