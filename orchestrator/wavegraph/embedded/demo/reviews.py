"""Reviews a suspect in its source. Each function returns the reason to dismiss the suspect, or `None`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wavegraph.embedded.demo.facts import FUNCTIONS
from wavegraph.embedded.demo.sources import read_source

_BLOCKS = (ast.If, ast.For, ast.AsyncFor, ast.While, ast.Try, ast.Match)
_DEEP = 4
_SHORTEST_PREFIX = 3


@dataclass
class Location:
    lines: list[str]
    tree: ast.Module
    nodes: list[ast.AST]
    """The statement on that line, then those around it, from the inside out."""

    @classmethod
    def read(cls, root: str, file: str, line: int) -> Location:
        lines, tree = read_source(Path(root, file))
        return cls(lines, tree, list(_around(tree, line))[::-1])

    @property
    def function(self) -> ast.FunctionDef | ast.AsyncFunctionDef:
        return next(node for node in self.nodes if isinstance(node, FUNCTIONS))


def tangles(places: list[Location]) -> str | None:
    return "long but shallow" if _depth(places[0].function) < _DEEP else None


def copies(places: list[Location]) -> str | None:
    if all(any(isinstance(node, ast.If | ast.Try) for node in place.nodes) for place in places):
        return "alternatives, chosen by a condition"
    return None


def cycles(places: list[Location]) -> str | None:
    for node in (node for place in places for node in place.nodes):
        if isinstance(node, FUNCTIONS):
            return "one import waits until a function is called"
        if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
            return "one import is only for the type checker"
    return None


def unused(places: list[Location]) -> str | None:
    [place] = places
    if place.function.decorator_list:
        return "a decorator may register it"
    for node in ast.walk(place.tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            start = re.split("[{%]", node.value, maxsplit=1)[0]
            if len(start) >= _SHORTEST_PREFIX and place.function.name.startswith(start):
                return "a string may look it up by name"
    if any(isinstance(node, ast.ClassDef) and node.bases for node in place.nodes):
        return "it may override a method of a base class"
    return None


def swallowed(places: list[Location]) -> str | None:
    [place] = places
    handler = next(node for node in place.nodes if isinstance(node, ast.ExceptHandler))
    inside = [node for statement in handler.body for node in ast.walk(statement)]
    if any(isinstance(node, ast.Raise) for node in inside):
        return "it raises again"
    if any(isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id == handler.name) for node in inside):
        return "it does something about the error"
    if any("#" in line for line in place.lines[handler.lineno - 1 : handler.end_lineno]):
        return "a comment gives the reason"
    return None


def _around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.match_case):
            yield from _around(child, line)
        elif isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            yield child
            yield from _around(child, line)


def _depth(function: ast.stmt) -> int:
    """Counted in distinct indentations, so that a chain of `elif` is one level."""
    return len({node.col_offset for node in ast.walk(function) if isinstance(node, _BLOCKS)})
