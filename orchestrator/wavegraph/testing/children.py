"""The graphs that a run under test calls or spawns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wavegraph.exceptions import InvalidInput, UnknownGraph
from wavegraph.graph import Graph
from wavegraph.graph.builder import find_callee, program_of
from wavegraph.model.text import did_you_mean
from wavegraph.model.topology import START
from wavegraph.nodes.program import Callees, Program
from wavegraph.testing.stubs import with_stubs


def with_children(program: Program, children: Mapping[str, Any] | None) -> Program:
    """The program, whose child runs get the graphs or stubs in `children`. With `None` they get the real graphs."""
    if not isinstance(children, Mapping | None):
        raise InvalidInput(f"children must be a dict whose keys are graphs' names, not {type(children).__name__}")
    known = {program.topology.name: program} | {name: _program(name, each) for name, each in (children or {}).items()}

    def find(name: str, passed: Program | None, caller: Program) -> Program:
        if name not in known and children is not None:  # Otherwise a misspelt name would let the real graph run.
            raise UnknownGraph(f"children= has no graph or stub for {name!r}.{did_you_mean(name, children)}")
        if name not in known:  # It is kept, because a resume after a crash knows only the name.
            known[name] = find_callee(name, passed, caller)
        return known[name]

    return replace(program, callees=Callees(find, may_spawn=True))


def _program(name: str, stub: object) -> Program:
    if isinstance(stub, Graph):
        return program_of(stub)
    return program_of(with_stubs(Graph(name).node(name).edge(START, name), {name: stub}))
