"""Describes all that is public, a line for each promise. `python -m tests.surface > tests/surface.txt` records it."""

import ast
import dataclasses
import inspect
import textwrap
from importlib import import_module
from typing import Literal, get_args, get_origin, get_type_hints

import typer.main
from pydantic import BaseModel

from wavegraph import AsyncClient
from wavegraph.cli.app import app
from wavegraph.graph.node import HandlerOptions, NodeOptions
from wavegraph.testing import fixtures
from wavegraph.web import create_app

MODULES = ["wavegraph", *(f"wavegraph.{name}" for name in ("agents", "checkpoints", "django", "testing", "web"))]
ONLY_RETURNED = {
    *("AsyncRun", "Check", "Context", "CrashReport", "CrashTestFailed", "Explanation", "Finding", "Fleet", "GraphInfo"),
    *("ForkSummary", "GraphOverview"),
    *("Interrupt", "InterruptException", "Page", "QueueInfo", "Run", "RunSummary", "WaveSummary", "WorkerInfo"),
    "TaskFailed",
    *("AsyncSeries", "Series"),
    *("AsyncSchedule", "Schedule", "ScheduleOutcome", "ScheduleSummary"),
    *("AuditEntry", "BulkAction", "FailureGroup", "PausedGraph"),
}
"""Their constructors are not public, nor are those of events."""
INTERNAL = {"ConsoleTrace": {"note"}, "Limit": {"missing_key", "quota"}, "Node": {"fn", "key", "options"}}
INTERNAL["AuditEntry"] = INTERNAL["PausedGraph"] = {"name", "phrase"}
INTERNAL["BulkAction"] = {"name", "of", "phrase"}
"""Members that only our own layers use."""


def surface():
    return [*(line for name in MODULES for line in _module(name)), *_fixtures(), *_commands(), *_api()]


def _module(name):
    module = import_module(name)
    for each in sorted(module.__all__):
        value, path = getattr(module, each), f"{name}.{each}"
        if inspect.isclass(value):
            yield from _class(path, value) if value.__name__ == each else [f"{path} = {value.__name__}"]
        elif inspect.isfunction(value):
            yield path + _signature(value)
        else:
            yield f"{path} = {value!r}" if isinstance(value, str) else path


def _class(path, kind):
    if issubclass(kind, BaseException):
        for each in kind.__mro__:  # so that a new class between it and its base only adds a line
            if each.__module__.startswith("wavegraph"):
                yield f"{path}: {', '.join(base.__name__ for base in each.__bases__)}"
    elif issubclass(kind, BaseModel) or kind.__name__ in ONLY_RETURNED or getattr(kind, "_is_protocol", False):
        yield path
    else:
        yield path + _signature(kind)
    for name in sorted(_members(kind) - INTERNAL.get(kind.__name__, set())):
        member = getattr(kind, name, None)
        if inspect.isroutine(member):
            yield f"{path}.{name}{_signature(member)}{' awaited' * inspect.iscoroutinefunction(member)}"
        else:
            yield f"{path}.{name}{_choices(kind, name)}"


def _members(kind):
    if issubclass(kind, BaseModel):
        names = {*kind.model_fields, *dir(kind)} - {*dir(BaseModel)}
    else:
        ours = [base for base in kind.__mro__ if base.__module__.startswith("wavegraph")]
        names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base), *_assigned(base))}
    return {name for name in names if not name.startswith("_")}


def _assigned(kind):
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    stores = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [node.attr for node in stores if ast.unparse(node.value) == "self"]


def _choices(kind, name):
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel)
    hint = get_type_hints(kind).get(name) if is_record else None
    return f": {'|'.join(get_args(hint))}" if get_origin(hint) is Literal else ""


def _signature(function):
    """Without annotations, and with a node's options spelt out."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if kinds := [kind for kind in (NodeOptions, HandlerOptions) if kind.__name__ in str(each.annotation)]:
            options = kinds[0].__annotations__
            parameters += [inspect.Parameter(name, each.KEYWORD_ONLY, default=...) for name in options]
        elif each.name != "self":
            default = ... if inspect.isfunction(each.default) else each.default
            parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _fixtures():
    names = (name for name, value in vars(fixtures).items() if type(value).__module__ == "_pytest.fixtures")
    return [f"fixture {name}" for name in sorted(names)]


def _commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        flags = [flag for each in command.params if each.param_type_name == "option" for flag in each.opts]
        yield " ".join(["command", name, *arguments, *sorted(flags)])


def _api():
    document = create_app(AsyncClient("unix:///never-opened")).openapi()
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            parameters = sorted(each["name"] for each in operation.get("parameters", ()) if each["in"] != "path")
            statuses = sorted(code for code in operation["responses"] if code.startswith("2"))
            yield " ".join([method.upper(), path, operation["operationId"], *parameters, "->", *statuses])
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield " ".join(["body", name, *sorted(schema["properties"])])


if __name__ == "__main__":
    print(*surface(), sep="\n")
