"""`Graph`: declare nodes, edges and routers, then run them."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, Unpack
from weakref import WeakSet

from pydantic import BaseModel

from wavegraph.checkpoints.encrypted import Encrypting
from wavegraph.checkpoints.files import SingleFile
from wavegraph.exceptions import GraphError, InvalidInput, UnknownGraph, WavegraphWarning
from wavegraph.graph.compiler import compile_graph
from wavegraph.graph.declaration import Declaration, DeclaredNode, DeclaredRouter
from wavegraph.graph.model_warnings import model_warnings
from wavegraph.graph.node import Body, HandlerOptions, Node, NodeOptions
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.clock import REAL_TIME
from wavegraph.local.driver import Driver
from wavegraph.local.opened_run import open_run
from wavegraph.local.signals import Signals
from wavegraph.model.events import Plugin
from wavegraph.model.schedules import CATCH_UP_SECONDS, Overlap
from wavegraph.model.state import State, is_private
from wavegraph.model.text import listing
from wavegraph.model.topology import ON_END, Join, MapSpec, Reducer, undo_name
from wavegraph.nodes.asking import request_human_input
from wavegraph.nodes.local_cache import PROCESS_CACHE, LocalCache
from wavegraph.nodes.program import Callees, Program
from wavegraph.nodes.templates import Template
from wavegraph.observe.plugins import check_plugins
from wavegraph.values.cache_keys import cached_nodes, nodes_meant, prefix_of
from wavegraph.values.schedules import check_schedule
from wavegraph.values.schemas import schema_of
from wavegraph.values.submission import check_id, is_duration

if TYPE_CHECKING:
    from wavegraph.plan.planner import Plan, Routes

_DEFINED: WeakSet[Graph] = WeakSet()
_LOCK = threading.Lock()


class Graph:
    """Nodes over one shared state. Every call returns the graph, and the calls may come in any order."""

    _edits = 0
    """Counts the changes to all graphs. It is global because changing a subgraph outdates its parents' programs."""
    _is_copy = False
    """It has stubs, so it is not what a child run of that name means."""
    _cache = PROCESS_CACHE
    """A copy has its own, so that a stub's output reaches no other graph."""

    def __init__(
        self,
        name: str,
        *,
        max_steps: int = 50,
        join: Join = "all",
        state: type[BaseModel] | None = None,
        reducers: Mapping[str, Reducer] | None = None,
        pinned: bool = False,
        labels: Sequence[str] = (),
        carry: Sequence[str] = (),
        archive_retention: float | timedelta | None = None,
    ) -> None:
        self._declared = Declaration(name, max_steps, join, state, dict(reducers or {}), pinned)
        self._declared.labels = labels
        self._declared.carry = carry
        if isinstance(archive_retention, timedelta):
            archive_retention = archive_retention.total_seconds()
        self._declared.archive_retention = archive_retention
        self._compiled: tuple[int, Program] | None = None
        with _LOCK:
            _DEFINED.add(self)

    @property
    def name(self) -> str:
        return self._declared.name

    def node(self, name: str, fn: Body | Node | None = None, *shared: Node, **options: Unpack[NodeOptions]) -> Self:
        """Add a function or another graph. Later options override earlier ones."""
        return self._add(name, fn, shared, options)

    def map(
        self,
        name: str,
        fn: Body | Node,
        *shared: Node,
        over: str,
        key: str,
        concurrency: int | None = None,
        tolerate: int = 0,
        errors_key: str | None = None,
        item_key: str | None = None,
        result_key: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self:
        """Add a node that calls `fn(item, state)` for each item of the list `over`, and sets `key` to the results."""
        mapping = MapSpec(over, concurrency, tolerate, errors_key, item_key, result_key)
        return self._add(name, fn, shared, options, key, mapping)

    def ask(
        self,
        name: str,
        question: str,
        *shared: Node,
        key: str,
        schema: Any = None,
        timeout: float | None = None,
        default: Any = ...,
        metadata: Any = None,
        **options: Any,
    ) -> Self:
        """Add a node that asks a person `question`, a template over the state, and sets `key` to the answer."""

        def ask(state: State) -> State:
            text = template(state)
            return {key: request_human_input(text, schema=schema, timeout=timeout, default=default, metadata=metadata)}

        try:
            template = Template(question)
            if private := sorted(filter(is_private, template.keys)):
                raise ValueError(f"a question is stored and shown, so it cannot hold the private {listing(private)}")
        except (TypeError, ValueError) as error:
            self._declared.problems.append(f"node {name!r}: its question is no valid template: {error}")
        if isinstance(schema, dict):  # a type may name classes that are not defined yet
            try:
                schema_of(schema)
            except InvalidInput as error:
                self._declared.problems.append(f"node {name!r}: {error}")
        if key is None:
            self._declared.problems.append(f"node {name!r}: it needs a key for the answer")
        if timeout is not None and not is_duration(timeout):
            self._declared.problems.append(f"node {name!r}: timeout must be a positive number of seconds")
        return self._add(name, ask, shared, options, key)

    def edge(self, source: str, *targets: str, back: bool | None = None) -> Self:
        """When `source` succeeds, feed each target. `back` overrides the rule that finds back edges."""
        if not targets:
            self._declared.problems.append(f"the edge from {source!r} has no target")
        self._declared.edges += [(source, target, back) for target in targets]
        return self._edited()

    def router(
        self, node: str, fn: Callable[..., Any], routes: Mapping[Any, str | Sequence[str]], *, several: bool = False
    ) -> Self:
        """After `node`, jump to the nodes that `routes` gives for the label, or list of labels, that `fn` returns.

        `several` tells `check()` and `plan` to try the labels together too.
        """
        self._declared.routers.append(DeclaredRouter(node, fn, routes, several))
        return self._edited()

    def on_end(self, fn: Callable[..., Any] | Node, *shared: Node, **options: Unpack[HandlerOptions]) -> Self:
        """Call `fn(result)` durably whenever a run ends, after any undoing. It cannot change the result."""
        if self._declared.on_end:
            self._declared.problems.append("on_end is declared twice, and a graph can have one")
        self._declared.on_end = self._declare(ON_END, fn, shared, options)
        return self._edited()

    def schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        every: float | timedelta | None = None,
        tz: str = "UTC",
        input: State | BaseModel | None = None,
        if_busy: Overlap = "skip",
        catch_up: float | timedelta = CATCH_UP_SECONDS,
    ) -> Self:
        """While a worker serves this graph, start a run at each time of `cron` in `tz`, or `every` so many seconds."""
        try:
            spec = check_schedule(self.name, name, cron, every, tz, if_busy, catch_up)
        except InvalidInput as error:
            raise GraphError(f"the graph {self.name!r} cannot have the schedule {name!r}: {error}") from None
        if name in self._declared.schedules:
            raise GraphError(f"the graph {self.name!r} has a schedule {name!r} already")
        self._declared.schedules[name] = spec, input
        return self._edited()

    def check(self) -> list[str]:
        """Raise `GraphError` if the graph cannot run. Otherwise return warnings about its plan and its state model."""
        plan = plan_of(self)
        if not plan.explored_all:  # not in the list, which a sound graph's test expects to be empty
            message = (
                f"check() did not explore every choice of the routers of {self.name!r}, so it may have missed a "
                f"warning: the bound is {plan.bound:,} visits."
            )
            warnings.warn(message, WavegraphWarning, stacklevel=2)
        return [hazard.message for hazard in plan.warnings]

    def to_mermaid(self) -> str:
        """The graph as a Mermaid flowchart, which `wavegraph plan` reads back."""
        from wavegraph.plan import to_mermaid

        return to_mermaid(program_of(self).topology)

    def run(
        self,
        state: State | BaseModel | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        plugins: Iterable[Plugin] = (),
        trace: bool | None = None,
        run_id: str | None = None,
        answers: Mapping[str, object] | None = None,
        deadline: float | None = None,
        signals: Signals | None = None,
        refresh: Sequence[str] = (),
    ) -> State:
        """Run in this process and return the result. If the file `checkpoint` exists, go on from it.

        `trace` prints the run to stderr; by default it does if that is a terminal. `signals` are for `ctx.receive`.
        `refresh` names the cached nodes that are to compute anew.
        """
        program = program_of(self)
        saved = None
        if checkpoint is not None:
            saved = RunCheckpoint(Encrypting(SingleFile(checkpoint), name := os.fspath(checkpoint)), "", name)
        opened = open_run(
            program, state, saved, run_id=run_id, answers=answers, deadline=deadline, signals=signals, refresh=refresh
        )
        return Driver(program, opened, saved, _with_trace(check_plugins(plugins), trace)).run()

    def clear_cache(self, node: str | None = None) -> int:
        """Forget what this process has cached of the graph, or of one node or subgraph. Returns how many entries."""
        topology = program_of(self).topology
        if node is not None:
            nodes_meant(self.name, list(cached_nodes(topology)), check_id(node, "a node's name"), "node")
        return self._cache.clear(prefix_of(self.name, node), REAL_TIME.now())

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} of {len(self._declared.nodes)} nodes>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """The picture in a notebook. A graph that is still being built has none."""
        from wavegraph.plan import notebook_picture

        try:
            return notebook_picture(program_of(self).topology)
        except GraphError:
            return {}

    def _add(
        self,
        name: str,
        fn: Body | Node | None,
        shared: Sequence[Node],
        options: Mapping[str, Any],
        key: str | None = None,
        mapping: MapSpec | None = None,
    ) -> Self:
        node = self._declare(name, fn, shared, options)
        node.key, node.map = node.key if key is None else key, mapping
        if (undo := node.options.pop("undo", None)) is not None:
            node.undo = self._declare(undo_name(name), undo, (), {})
        self._declared.nodes.append(node)
        return self._edited()

    def _declare(
        self, name: str, fn: Body | Node | None, shared: Sequence[Node], options: Mapping[str, Any]
    ) -> DeclaredNode:
        parts = [part if isinstance(part, Node) else Node(part) for part in (fn, *shared)]
        bodies = [part.fn._declared if isinstance(part.fn, Graph) else part.fn for part in parts if part.fn is not None]
        if len(bodies) > 1:
            self._declared.problems.append(f"node {name!r} is given {len(bodies)} functions, and can have one")
        merged = {
            option: value for each in (*(part.options for part in parts), options) for option, value in each.items()
        }
        return DeclaredNode(name, bodies[0] if bodies else None, merged, parts[0].key, reads=parts[0].reads)

    def _program(self) -> Program:
        return program_of(self)

    def _edited(self) -> Self:
        Graph._edits += 1
        return self


def graphs_named(name: str) -> list[Graph]:
    """The graphs with this name that are defined in this process and not yet garbage-collected."""
    with _LOCK:
        return [graph for graph in _DEFINED if graph.name == name]


def find_callee(name: str, passed: Program | None, caller: Program) -> Program:
    """The graph that a node has called in one process: the one passed, its own, or the only one with that name."""
    if passed or name == caller.topology.name:
        return passed or caller
    match [graph for graph in graphs_named(name) if not graph._is_copy]:
        case [only]:
            return program_of(only)
        case []:
            raise UnknownGraph(f"this process has no graph named {name!r}. Import the module that defines it.")
        case several:
            raise UnknownGraph(f"this process has {len(several)} graphs named {name!r}. Pass the Graph that is meant.")


def declaration_of(graph: Graph) -> Declaration:
    return graph._declared


def graph_from(declaration: Declaration) -> Graph:
    graph = Graph(declaration.name)
    graph._declared, graph._is_copy, graph._cache = declaration, True, LocalCache()
    return graph


def program_of(graph: Graph) -> Program:
    """Compile the graph, or reuse its last program. Raises `GraphError` if it cannot run."""
    if graph._compiled is None or graph._compiled[0] != Graph._edits:
        program = replace(compile_graph(graph._declared), callees=Callees(find_callee), cache=graph._cache)
        graph._compiled = Graph._edits, program
    return graph._compiled[1]


def plan_of(graph: Graph, routes: Routes | None = None, seconds: Mapping[str, float] | None = None) -> Plan:
    """The plan of a graph's topology, with the warnings about its state model added."""
    from wavegraph.plan.hazards import Hazard
    from wavegraph.plan.planner import make_plan

    program = program_of(graph)
    plan = make_plan(program.topology, routes, seconds)
    unused_reducers = [Hazard("reducer", [], message) for message in dict.fromkeys(model_warnings(program))]
    return replace(plan, warnings=plan.warnings + unused_reducers)


def _with_trace(plugins: list[Plugin], trace: bool | None) -> list[Plugin]:
    if trace is False or (trace is None and not (sys.stderr and sys.stderr.isatty())):
        return plugins
    from wavegraph.observe.console import ConsoleTrace  # rich is slow to import

    return plugins if any(isinstance(plugin, ConsoleTrace) for plugin in plugins) else [*plugins, ConsoleTrace()]
