"""Splits a declared graph into its topology, which is published, and its code, which stays in this process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, PydanticUserError

from wavegraph.exceptions import GraphError, InvalidInput
from wavegraph.graph import checks
from wavegraph.graph.declaration import Declaration, DeclaredNode
from wavegraph.graph.node import HandlerOptions
from wavegraph.model.formats import CACHE, COMPOSITION, UNDO
from wavegraph.model.schedules import ScheduleSpec
from wavegraph.model.state import Schema
from wavegraph.model.topology import END, Edge, NodeSpec, Reducer, Topology
from wavegraph.nodes.program import NodeCode, Program, RetryOn, UserFunction, label_text
from wavegraph.values.cache_keys import cached_nodes
from wavegraph.values.schedules import with_input
from wavegraph.values.schemas import schema_of
from wavegraph.values.versions import version_of


def compile_graph(graph: Declaration) -> Program:
    if problems := checks.problems(graph):
        lines = f" {problems[0]}" if len(problems) == 1 else "".join(f"\n  - {problem}" for problem in problems)
        raise GraphError(f"the graph {graph.name!r} cannot run:{lines}")
    program = _compile(graph, {})
    topology = replace(program.topology, version=version_of(program.topology))
    return replace(program, topology=topology, schedules=tuple(_schedules(graph, topology)))


def _schedules(graph: Declaration, topology: Topology) -> Iterator[ScheduleSpec]:
    for name, (spec, given) in graph.schedules.items():
        try:
            yield with_input(spec, given, topology)
        except InvalidInput as error:
            raise GraphError(f"the graph {graph.name!r} cannot have the schedule {name!r}: {error}") from None


def _compile(graph: Declaration, inherited: Mapping[str, Reducer]) -> Program:
    """Compile a checked graph. A subgraph inherits its parent's reducers, so a key means the same in both."""
    reducers = dict(sorted({**inherited, **graph.reducers}.items()))
    routers = {router.node: router for router in graph.routers}
    specs, code = [], {}
    for node in graph.nodes:
        options, retry_on = _split({"join": graph.join, **node.options})
        body: UserFunction | Program
        if isinstance(node.body, Declaration):
            body = _compile(node.body, {} if node.map else _inherited(node, reducers))
            options.update(graph=body.topology, inputs=node.renames("inputs"), outputs=node.renames("outputs"))
        else:
            body = UserFunction.of(
                _nothing if node.body is None else node.body, graph.model, per_item=node.map is not None
            )
        router = None
        if node.name in routers:
            _, call, routes, options["several"] = routers[node.name]
            router = UserFunction.of(call, graph.model)
            options["routes"] = {label_text(label): _targets(route) for label, route in routes.items()}
        if node.undo:
            options["undo"], code[node.undo.name] = _handler(node.undo, graph.model, node)
        specs.append(NodeSpec(node.name, key=node.key, map=node.map, **options))
        code[node.name] = NodeCode(body, router, retry_on)
    pinned = graph.pinned or any(spec.graph.pinned for spec in specs if spec.graph)
    topology = Topology(graph.name, tuple(specs), _edges(graph), graph.max_steps, reducers, _schema(graph), pinned)
    topology = replace(topology, labels=tuple(sorted(set(graph.labels))))
    topology = replace(topology, carry=tuple(sorted(set(graph.carry))), archive_retention=graph.archive_retention)
    if graph.on_end:
        on_end, code[graph.on_end.name] = _handler(graph.on_end, None)
        topology = replace(topology, on_end=on_end)
    if topology.on_end or topology.undoable:
        topology = replace(topology, features=(UNDO,))
    if topology.is_composed:
        topology = replace(topology, features=(*topology.features, COMPOSITION))
    if any(cached_nodes(topology)):
        topology = replace(topology, features=(*topology.features, CACHE))
    return Program(topology, code, graph.model)


def _inherited(node: DeclaredNode, reducers: Mapping[str, Reducer]) -> dict[str, Reducer]:
    """The reducers of a subgraph's keys: that of the key that each becomes, or else of the key that it starts as."""
    inherited: dict[str, Reducer] = {}
    for names in (node.renames("inputs"), node.renames("outputs")):
        names = {key: key for key in reducers} if names is None else names
        inherited |= {inner: reducers[outer] for inner, outer in names.items() if outer in reducers}
    return inherited


def _split(declared: Mapping[str, Any]) -> tuple[dict[str, Any], RetryOn]:
    """The options that are published, and `retry_on`, which is code."""
    options = dict(declared)
    retry_on = options.pop("retry_on", BaseException)
    for name in ("backoff", "timeout"):  # so that 5 and 5.0 give one version
        if options.get(name) is not None:
            options[name] = float(options[name])
    if options.get("cache"):
        options["cache"] = options["cache"].spec
    return options, retry_on


def _handler(
    handler: DeclaredNode, model: type[BaseModel] | None, node: DeclaredNode | None = None
) -> tuple[NodeSpec, NodeCode]:
    """Compile `on_end`, or the undo of `node`. An undo has its node's options, unless it has its own."""
    given = node.options if node else {}
    inherited = {name: given[name] for name in HandlerOptions.__annotations__ if name in given}
    options, retry_on = _split(inherited | handler.options)
    function = UserFunction.of(handler.body, model, per_item=bool(node and node.map))
    return NodeSpec(handler.name, **options), NodeCode(function, None, retry_on)


def _nothing(state: object) -> None:
    """The function of a node that only carries a router."""


def _targets(route: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(target for target in checks.targets_of(route) if target != END))


def _edges(graph: Declaration) -> tuple[Edge, ...]:
    """The edges without repeats, sorted so that the order of declaration does not change the version."""
    back = {(source, target): None for source, target, _ in graph.edges if target != END}
    said = {(source, target): bool(flag) for source, target, flag in graph.edges if flag is not None}
    return tuple(Edge(*pair, said.get(pair)) for pair in sorted(back))


def _schema(graph: Declaration) -> Schema | None:
    try:
        return schema_of(graph.model) if graph.model else None
    except PydanticUserError as error:
        raise GraphError(f"the graph {graph.name!r} cannot run: its state is not JSON: {error.message}") from None
    except InvalidInput as error:
        raise GraphError(f"the graph {graph.name!r} cannot run: in its state, {error}") from None
