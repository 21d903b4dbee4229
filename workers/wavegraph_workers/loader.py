"""Imports the graphs of a user's modules."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from wavegraph.exceptions import ConfigurationError, GraphError, UnknownGraph, WavegraphError
from wavegraph.graph import Graph
from wavegraph.model.text import did_you_mean, listing
from wavegraph_workers.django_setup import import_with_django


def load_graphs(targets: Iterable[str]) -> dict[str, Graph]:
    """A target is a dotted module or a file, for all its top-level graphs, or either with `:GRAPH`, for one."""
    graphs: dict[str, Graph] = {}
    for target in targets:
        for graph in _graphs_in(target):
            if graphs.setdefault(graph.name, graph) is not graph:
                raise GraphError(f"two different graphs are named {graph.name!r}. Rename one.")
    return graphs


def load_graph(target: str) -> Graph:
    """The one graph that `target` means."""
    graphs = load_graphs([target])
    if len(graphs) > 1:
        raise UnknownGraph(f"{target} has the graphs {listing(graphs)}. Choose one, as in {target}:{[*graphs][-1]}")
    return next(iter(graphs.values()))


def _graphs_in(target: str) -> list[Graph]:
    place, _, wanted = target.partition(":")
    # Not `isinstance`, which would evaluate a lazy object, such as Django's settings.
    by_variable = {name: value for name, value in vars(_import(place)).items() if issubclass(type(value), Graph)}
    if not by_variable:
        raise UnknownGraph(f"{place} has no Graph at its top level")
    if not wanted:
        return list(by_variable.values())
    known = by_variable | {graph.name: graph for graph in by_variable.values()}
    if wanted not in known:
        raise UnknownGraph(
            f"{place} has no graph {wanted!r}.{did_you_mean(wanted, known) or f' It has {listing(known)}.'}"
        )
    return [known[wanted]]


def _import(place: str) -> ModuleType:
    name, folder, file = place, Path.cwd(), None
    if place.endswith(".py") or "/" in place:
        file = Path(place).resolve()
        if not file.is_file():
            neighbours = (str(Path(place).with_name(each.name)) for each in file.parent.glob("*.py"))
            raise ConfigurationError(f"there is no file {place}.{did_you_mean(place, neighbours)}")
        name, folder = file.stem, file.parent
        while (folder / "__init__.py").exists():  # so that its relative imports work
            name, folder = f"{folder.name}.{name}", folder.parent
    for each in (Path.cwd(), folder):
        if str(each) not in sys.path:
            sys.path.insert(0, str(each))
    try:
        module = import_with_django(name)
    except WavegraphError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigurationError(f"cannot import {place}: {_describe(error, name)}") from None
    if file and Path(module.__file__ or "").resolve() != file:
        raise ConfigurationError(f"cannot import {place}: Python already has a module named {name!r}. Rename the file.")
    return module


def _describe(error: BaseException, name: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        package = name.rpartition(".")[0]
        nearby = (".".join(each.with_suffix("").parts) for each in Path(*package.split(".")).glob("*.py"))
        return f"there is no such module.{did_you_mean(name, nearby)}"
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    ours = (str(Path(__file__).parent), str(Path(sys.modules["wavegraph"].__path__[0])), "<", importlib.__path__[0])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
