"""A copy of a graph in which some nodes are stand-ins."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from wavegraph.exceptions import InvalidInput
from wavegraph.graph import Graph
from wavegraph.graph.builder import declaration_of, graph_from
from wavegraph.graph.declaration import Declaration, DeclaredNode
from wavegraph.model.text import did_you_mean


def stubbed(graph: Graph, stubs: Mapping[str, Any]) -> Graph:
    """A copy whose named nodes return a dict, raise an exception or call a function instead. Retries do not wait.

    Edges, routers and options stay. A node inside a subgraph is named `outer/inner`. An undo is named
    `node:undo`, and `on_end` is named `_on_end`.
    """
    return graph_from(_without_backoff(declaration_of(with_stubs(graph, stubs))))


def with_stubs(graph: Graph, stubs: Mapping[str, Any]) -> Graph:
    """The same, but it keeps its backoffs, for a clock that skips them."""
    check_nodes(graph, stubs, "stubs")
    return graph_from(_stub_graph(declaration_of(graph), stubs, ""))


def _without_backoff(graph: Declaration) -> Declaration:
    def hurried(node: DeclaredNode) -> DeclaredNode:
        body = _without_backoff(node.body) if isinstance(node.body, Declaration) else node.body
        return replace(node, body=body, undo=node.undo and hurried(node.undo), options={**node.options, "backoff": 0})

    return replace(graph, nodes=[hurried(node) for node in graph.nodes], on_end=graph.on_end and hurried(graph.on_end))


def check_nodes(graph: Graph, names: Mapping[str, Any], what: str) -> None:
    """Check that every key names a node. Otherwise a misspelt stub would let the real node run."""
    if not isinstance(graph, Graph):
        raise InvalidInput(f"the graph to test must be a Graph, not {type(graph).__name__}")
    if not isinstance(names, Mapping):
        raise InvalidInput(f"{what} must be a dict whose keys are nodes, not {type(names).__name__}")
    known = set(_names(declaration_of(graph), ()))
    for name in names:
        if name not in known:
            raise InvalidInput(f"{what} names {name!r}, which is no node of {graph.name!r}.{did_you_mean(name, known)}")


def _names(graph: Declaration, enclosing: tuple[Declaration, ...]) -> Iterator[str]:
    if graph in enclosing:
        raise InvalidInput(f"the graph {graph.name!r} contains itself")
    for node in graph.nodes:
        yield from (str(each.name) for each in (node, node.undo) if each)
        if isinstance(node.body, Declaration):
            yield from (f"{node.name}/{inner}" for inner in _names(node.body, (*enclosing, graph)))
    if graph.on_end:
        yield graph.on_end.name


def _stub_graph(graph: Declaration, stubs: Mapping[str, Any], prefix: str) -> Declaration:
    nodes = [_stub_undo(node, _stub_node(node, stubs, f"{prefix}{node.name}"), stubs, prefix) for node in graph.nodes]
    on_end = graph.on_end and _stub_node(graph.on_end, stubs, graph.on_end.name)
    return replace(
        graph,
        nodes=nodes,
        on_end=on_end,
        edges=list(graph.edges),
        routers=list(graph.routers),
        problems=list(graph.problems),
    )


def _stub_undo(real: DeclaredNode, node: DeclaredNode, stubs: Mapping[str, Any], prefix: str) -> DeclaredNode:
    """Stub the undo of `node`, which stands in for `real`. If a map has become one node, it has no items to undo."""
    if not node.undo:
        return node
    name = f"{prefix}{node.undo.name}"
    return replace(node, undo=_stub_node(node.undo, {name: None} if real.map and not node.map else stubs, name))


def _stub_node(node: DeclaredNode, stubs: Mapping[str, Any], name: str) -> DeclaredNode:
    is_subgraph = isinstance(node.body, Declaration)
    if name not in stubs:
        return replace(node, body=_stub_graph(node.body, stubs, f"{name}/")) if is_subgraph else node
    stub = stubs[name]
    if is_subgraph:  # A stub stands for the whole node, so it reads and sets the outer keys.
        node = replace(node, options={**node.options, "inputs": None, "outputs": None})
    if isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException)):

        def fail(state: object) -> None:
            raise stub

        return replace(node, body=fail, map=None)
    if callable(stub):  # in a map it gets each item, like the function or graph that it replaces
        return replace(node, body=stub, map=node.map and replace(node.map, item_key=None, result_key=None))
    if stub is None or isinstance(stub, dict):
        return replace(node, body=lambda state: stub, map=None)
    raise InvalidInput(f"the stub of {name!r} must be a dict, an exception or a function, not {type(stub).__name__}")
