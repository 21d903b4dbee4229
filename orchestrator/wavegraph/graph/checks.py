"""Everything that keeps a declared graph from running, found in one pass so that it can be reported at once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from typing import Any, get_args

from pydantic import BaseModel

from wavegraph.exceptions import InvalidInput
from wavegraph.graph.cache_checks import cache_problems
from wavegraph.graph.declaration import Declaration, DeclaredNode
from wavegraph.graph.node import HandlerOptions
from wavegraph.model.caching import Cache
from wavegraph.model.limits import Limit
from wavegraph.model.state import ENGINE_KEYS, is_own_public
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import END, START, Join, Reducer
from wavegraph.nodes.program import UserFunction, label_text
from wavegraph.settings import bounds
from wavegraph.values.encoding import plain_scalar
from wavegraph.values.labels import check_labels
from wavegraph.values.submission import check_id, is_duration


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_retry_on(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(each, type) and _is_retry_on(each) for each in value)
    return issubclass(value, BaseException) if isinstance(value, type) else callable(value)


def _is_queue(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[\w.-]+", value, re.ASCII) is not None


def _is_key(value: object) -> bool:
    return is_own_public(value) and value != ""


def _is_renaming(value: object) -> bool:
    return value is None or _is_key_list([*value, *value.values()] if isinstance(value, Mapping) else value)


_Rule = tuple[Callable[[Any], bool], str]

_POSITIVE: _Rule = (lambda value: _is_count(value, 1), "a whole number from 1")
_COUNT: _Rule = (lambda value: _is_count(value, 0), "a whole number from 0")
_KEY: _Rule = (_is_key, "a public key of the state")
_RENAMING: _Rule = (_is_renaming, "a dict of the subgraph's public keys and this graph's, or a list of shared ones")
_JOIN: _Rule = (lambda value: value in get_args(Join), f"one of {listing(get_args(Join))}")
_NODE_OPTIONS: dict[str, _Rule] = {
    "join": _JOIN,
    "max_visits": _POSITIVE,
    "retries": _COUNT,
    "backoff": (lambda value: value == 0 or is_duration(value), "a number of seconds"),
    "retry_on": (_is_retry_on, "an exception class, a tuple of them, or a function of the exception"),
    "on_error": (lambda value: value is None or isinstance(value, str), "a node's name"),
    "timeout": (lambda value: value is None or is_duration(value), "a positive number of seconds"),
    "queue": (_is_queue, "letters, digits, '_', '.' or '-'"),
    "limit": (lambda value: value is None or isinstance(value, Limit), "a Limit"),
    "inputs": _RENAMING,
    "outputs": _RENAMING,
    "cache": (lambda value: value is None or isinstance(value, Cache), "a Cache"),
    "undo": (callable, "a function"),  # The builder has taken it out. It is listed so that a misspelling gets a hint.
}
_HANDLER_OPTIONS = {name: _NODE_OPTIONS[name] for name in HandlerOptions.__annotations__}
_MAP_OPTIONS: dict[str, _Rule] = {
    "over": _KEY,
    "key": _KEY,
    "concurrency": _POSITIVE,
    "tolerate": _COUNT,
    "errors_key": _KEY,
    "item_key": _KEY,
    "result_key": _KEY,
}


def problems(graph: Declaration, enclosing: tuple[Declaration, ...] = (), carried: Collection[str] = ()) -> list[str]:
    """`carried` are the keys of a subgraph that the outermost graph carries, by their names in the subgraph."""
    if not enclosing and _is_key_list(graph.carry):
        carried = graph.carry
    found = [*graph.problems, *_settings(graph), *_names(graph)]
    names = {node.name: None for node in graph.nodes if isinstance(node.name, str)}
    for node in graph.nodes:
        found += (f"node {node.name!r}: {problem}" for problem in _node(node, names, (*enclosing, graph), carried))
    found += _carry(graph, carried)
    if graph.on_end:
        found += (f"on_end: {problem}" for problem in _handler(graph.on_end, "(result)"))
    if graph.on_end and enclosing:
        found.append(f"{graph.name!r} has on_end, which a subgraph cannot have. Put it on the outermost graph.")
    return list(dict.fromkeys([*found, *_edges(graph, names), *_routers(graph, names)]))


def targets_of(route: Any) -> list[Any]:
    return list(route) if isinstance(route, list | tuple) else [route]


def _options(options: Mapping[str, Any], rules: Mapping[str, _Rule]) -> Iterator[str]:
    for name, value in options.items():
        if name not in rules:
            yield f"there is no option {name!r}.{did_you_mean(name, rules)}"
        elif not rules[name][0](value):
            yield f"{name} must be {rules[name][1]}, not {value!r}"


def _labels(graph: Declaration) -> Iterator[str]:
    if not isinstance(graph.labels, list | tuple) or not all(map(_is_key, graph.labels)):
        yield f"labels must be a list of public keys of the input, not {graph.labels!r}"
        return
    try:
        check_labels(dict.fromkeys(graph.labels, ""))
    except InvalidInput as error:
        yield str(error)


def _settings(graph: Declaration) -> Iterator[str]:
    yield from _options({"max_steps": graph.max_steps, "join": graph.join}, {"max_steps": _POSITIVE, "join": _JOIN})
    if graph.model is not None and not (isinstance(graph.model, type) and issubclass(graph.model, BaseModel)):
        yield f"state must be a pydantic model, not {graph.model!r}"
    if not isinstance(graph.pinned, bool):
        yield f"pinned must be True or False, not {graph.pinned!r}"
    if graph.archive_retention is not None and not is_duration(graph.archive_retention):
        yield f"archive_retention must be a positive number of seconds or a timedelta, not {graph.archive_retention!r}"
    yield from _labels(graph)
    for key, reducer in graph.reducers.items():
        if not _is_key(key):
            yield f"a reducer needs a public key of the state, not {key!r}"
        if reducer not in get_args(Reducer):
            yield f"the reducer of {key!r} must be one of {listing(get_args(Reducer))}, not {reducer!r}"
    if len(graph.nodes) > bounds().max_nodes:
        yield f"it has {len(graph.nodes):,} nodes, and {bounds().passed('max_nodes')}"


def _carry(graph: Declaration, carried: Collection[str]) -> Iterator[str]:
    if not _is_key_list(graph.carry):
        yield f"carry must be a list of public keys of the state, not {graph.carry!r}"
        return
    yield from _no_fields("carry", graph.carry, graph.model)
    if lost := [key for key in graph.carry if key not in carried]:
        yield f"{graph.name!r} is a subgraph, so it cannot carry {listing(lost)}. Put that on the outermost graph too."


def _no_fields(option: str, keys: Collection[str], model: Any) -> Iterator[str]:
    if isinstance(model, type) and issubclass(model, BaseModel) and model.model_config.get("extra") != "allow":
        fields = model.model_fields
        for key in (key for key in keys if key not in fields):
            yield f"{option} names {key!r}, which is no field of {model.__name__}.{did_you_mean(key, fields)}"


def _is_key_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(map(_is_key, value))


def _names(graph: Declaration) -> Iterator[str]:
    for what, name in [("a graph's name", graph.name), *(("a node's name", node.name) for node in graph.nodes)]:
        try:
            check_id(name, what)
        except InvalidInput as error:
            yield str(error)
    for name, times in Counter(node.name for node in graph.nodes if isinstance(node.name, str)).items():
        if times > 1:
            yield f"node {name!r} is declared {times} times"
        if name.startswith("_"):
            yield f"node {name!r}: a name cannot start with '_'"
        if name in (START, END):
            yield f"node {name!r}: that name is taken by the graph's own {name}"


def _node(
    node: DeclaredNode, names: Mapping[str, None], enclosing: tuple[Declaration, ...], carried: Collection[str]
) -> Iterator[str]:
    yield from _options(node.options, _NODE_OPTIONS)
    if _is_renaming(node.options.get("inputs")) and _is_renaming(node.options.get("outputs")):
        yield from _renaming(node)
        if (inputs := node.renames("inputs")) is not None:
            carried = [inner for inner, outer in inputs.items() if outer in carried]
    if isinstance(handler := node.options.get("on_error"), str):
        yield from _unknown(handler, names, "on_error")
    if node.options.get("limit") and isinstance(node.body, Declaration):
        yield "a subgraph takes no limit: put it on the nodes inside"
    yield from cache_problems(node, enclosing[-1])
    if node.map:
        given = {name: value for name, value in vars(node.map).items() if value is not None}
        yield from _options({**given, "key": node.key}, _MAP_OPTIONS)
        if isinstance(node.body, Declaration) != bool(node.map.item_key) or (
            node.map.result_key and not node.map.item_key
        ):
            yield "a map over a graph needs item_key, and a map over a function takes neither item_key nor result_key"
        if node.map.errors_key == node.key:
            yield "key and errors_key must differ"
    elif node.key is not None and (not isinstance(node.key, str) or node.key in ENGINE_KEYS):
        yield f"key must be one of your own keys of the state, not {node.key!r}"
    if node.undo:
        yield from (f"its undo: {each}" for each in _handler(node.undo, "(item, state)" if node.map else "(state)"))
        if node.undo.name in names:
            yield f"its undo runs under the name {node.undo.name!r}, which another node has"
    if node.body in enclosing:
        yield "a graph cannot contain itself"
    elif isinstance(node.body, Declaration):
        yield from problems(node.body, enclosing, carried)
    elif node.body is not None or node.map:
        yield from _callable(node.body, "(item, state)" if node.map else "(state)")


def _renaming(node: DeclaredNode) -> Iterator[str]:
    inputs, outputs = node.renames("inputs"), node.renames("outputs")
    if not isinstance(node.body, Declaration):
        if inputs is not None or outputs is not None:
            yield "only a subgraph takes inputs and outputs"
        return
    yield from _no_fields("inputs", inputs or (), node.body.model)
    yield from _no_fields("outputs", outputs or (), node.body.model)
    for outer, times in Counter((outputs or {}).values()).items():
        if times > 1:
            yield f"outputs gives {times} keys of the subgraph the one name {outer!r}"
    if node.map and node.map.item_key in [*(inputs or ())]:
        yield f"inputs names {node.map.item_key!r}, which is the item_key and holds the item"
    if node.map and node.map.result_key and outputs is not None:
        yield "a map takes either result_key or outputs"


def _handler(handler: DeclaredNode, arguments: str) -> Iterator[str]:
    yield from _options(handler.options, _HANDLER_OPTIONS)
    if isinstance(handler.body, Declaration):
        yield "expected a function, not a graph"
    else:
        yield from _callable(handler.body, arguments)


def _callable(call: Any, arguments: str) -> Iterator[str]:
    if not callable(call):
        is_agent = hasattr(call, "as_node") or hasattr(call, "run_sync")
        hint = ". An agent's node is Loop(agent).as_node(prompt)" if is_agent else ""
        yield f"expected a function, not {type(call).__name__}{hint}"
        return
    try:
        UserFunction.of(call, None, per_item=arguments == "(item, state)")
    except TypeError as error:
        yield f"its function must take {arguments}, and may take ctx: {error}"


def _edges(graph: Declaration, names: Mapping[str, None]) -> Iterator[str]:
    declared: dict[str, bool] = {}
    for source, target, back in graph.edges:
        edge = f"the edge {source!r} -> {target!r}"
        if source == END or target == START:
            yield f"{edge} runs the wrong way: nothing leaves END, or enters START"
            continue
        for name, terminal in ((source, START), (target, END)):
            yield from () if name == terminal else _unknown(name, names, edge)
        if back is not None and declared.setdefault(edge, back) != back:
            yield f"{edge} is declared with both back=True and back=False"
    if not any(source == START and target != END for source, target, _ in graph.edges):
        yield "no edge leaves START, so nothing would run. Add one with g.edge(START, 'first')."


def _routers(graph: Declaration, names: Mapping[str, None]) -> Iterator[str]:
    for name, times in Counter(name for name, *_ in graph.routers if isinstance(name, str)).items():
        if times > 1:
            yield f"node {name!r} has {times} routers, and can have one"
    for name, call, routes, several in graph.routers:
        router = f"the router of {name!r}"
        if name == START:
            yield "START cannot have a router. Put it on a node without a function: g.node('triage')."
        else:
            yield from _unknown(name, names, "a router")
        yield from (f"{router}: {problem}" for problem in _callable(call, "(state)"))
        if not isinstance(several, bool):
            yield f"{router}: several must be True or False, not {several!r}"
        if not isinstance(routes, Mapping) or not routes:
            yield f"{router} needs a dict of labels and the nodes that they lead to"
            continue
        if not all(label is None or isinstance(label, str | int | float | Enum) for label in map(plain_scalar, routes)):
            yield f"{router}: a label must be a string, a number, a bool, None or an enum member"
        elif len(set(map(label_text, routes))) < len(routes):
            yield f"{router} has two labels that read the same: {listing(routes)}"
        for target in (target for route in routes.values() for target in targets_of(route) if target != END):
            yield from _unknown(target, names, router)


def _unknown(name: object, names: Mapping[str, None], where: str) -> Iterator[str]:
    if not isinstance(name, str):
        yield f"{where} needs a node's name, not {type(name).__name__}"
    elif name not in names:
        yield f"{where} names {name!r}, which is no node.{did_you_mean(name, [*names, START, END])}"
