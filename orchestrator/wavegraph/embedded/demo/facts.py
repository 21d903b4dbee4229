"""What one pass over a file finds out, as JSON. The analyses work from this alone."""

from __future__ import annotations

import ast
from hashlib import sha256
from pathlib import Path
from typing import NotRequired, TypedDict

from wavegraph.embedded.demo.sources import read_source
from wavegraph.model.text import printable

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case, ast.comprehension)
_CATCH_ALL = ("Exception", "BaseException")


class FunctionFacts(TypedDict):
    name: str
    line: int
    paths: int
    """Cyclomatic complexity."""
    body_lines: int
    body_hash: str


class Facts(TypedDict):
    file: str
    problem: NotRequired[str]
    lines: int
    functions: list[FunctionFacts]
    imports: list[tuple[str, int]]
    """The dotted name, perhaps with leading dots, and the line."""
    private_names: list[str]
    """Those that its code uses."""
    catch_alls: list[tuple[int, int]]
    """The line of each handler that catches everything, and how many lines it guards."""


def facts_of(root: str, file: str) -> Facts:
    """A file that cannot be read has a `problem`, and nothing else."""
    try:
        lines, tree = read_source(Path(root, file))
        return _gather(_blank(file, len(lines)), tree)
    except SyntaxError as error:
        problem = f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    except (RecursionError, MemoryError):  # the parser raises either when its stack is full
        problem = "it is nested too deeply"
    except OSError as error:
        problem = str(error.strerror)
    except (ValueError, LookupError) as error:
        problem = str(error)
    return {**_blank(file, 0), "problem": printable(problem)}


def _blank(file: str, lines: int) -> Facts:
    return Facts(file=file, lines=lines, functions=[], imports=[], private_names=[], catch_alls=[])


def _gather(facts: Facts, tree: ast.Module) -> Facts:
    used: set[str] = set()
    pending: list[tuple[ast.AST, FunctionFacts | None]] = [(tree, None)]
    while pending:
        node, function = pending.pop()
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                used.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                function = _describe(node)
                facts["functions"].append(function)
            case ast.Import():
                facts["imports"] += [(alias.name, node.lineno) for alias in node.names]
            case ast.ImportFrom():
                package = "." * node.level + (f"{node.module}." if node.module else "")
                facts["imports"] += [(package + alias.name, node.lineno) for alias in node.names]
            case ast.Try():
                guarded = _span(node.body)
                facts["catch_alls"] += [(each.lineno, guarded) for each in node.handlers if _catches_all(each)]
        if function:
            function["paths"] += len(node.values) - 1 if isinstance(node, ast.BoolOp) else isinstance(node, _BRANCHES)
        pending += [(child, function) for child in ast.iter_child_nodes(node)]
    facts["private_names"] = sorted(name for name in used if name.startswith("_"))
    return facts


def _describe(node: ast.FunctionDef | ast.AsyncFunctionDef) -> FunctionFacts:
    body = node.body if ast.get_docstring(node, clean=False) is None else node.body[1:]
    digest = sha256("".join(map(ast.dump, body)).encode()).hexdigest()[:16]
    return FunctionFacts(name=node.name, line=node.lineno, paths=1, body_lines=_span(body), body_hash=digest)


def _span(body: list[ast.stmt]) -> int:
    return (body[-1].end_lineno or 0) - body[0].lineno + 1 if body else 0


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or (isinstance(handler.type, ast.Name) and handler.type.id in _CATCH_ALL)
