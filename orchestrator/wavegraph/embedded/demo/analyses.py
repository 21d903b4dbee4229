"""The analyses. Each is quick and too suspicious: it ranks suspects from the facts, and leaves the rest to review."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from wavegraph.embedded.demo.facts import Facts
from wavegraph.model.text import counted

_MANY_PATHS = 10
_SHORTEST_COPY = 5


class Suspect(TypedDict):
    places: list[tuple[str, int]]
    """File and line."""
    claim: str
    weight: int


def tangles(files: list[Facts], root: str) -> Iterator[Suspect]:
    for facts in files:
        for each in facts["functions"]:
            if each["paths"] > _MANY_PATHS:
                claim = f"{each['name']}() has {each['paths']} paths in {each['body_lines']} lines"
                yield Suspect(places=[(facts["file"], each["line"])], claim=claim, weight=each["paths"])


def copies(files: list[Facts], root: str) -> Iterator[Suspect]:
    alike = defaultdict(list)
    for facts in files:
        for each in facts["functions"]:
            if each["body_lines"] >= _SHORTEST_COPY:
                alike[each["body_hash"]].append((facts["file"], each))
    for group in alike.values():
        if len(group) > 1:
            first = group[0][1]
            places = sorted((file, each["line"]) for file, each in group)
            claim = f"{first['name']}(): the same {first['body_lines']} lines, {len(group)} times"
            yield Suspect(places=places, claim=claim, weight=first["body_lines"] * (len(group) - 1))


def cycles(files: list[Facts], root: str) -> Iterator[Suspect]:
    """Pairs of modules that import each other. A package and its own members are expected to."""
    by_module = {_module(root, facts["file"]): facts for facts in files}
    first_import: dict[tuple[str, str], int] = {}
    for module, facts in by_module.items():
        package = module.split(".") if Path(facts["file"]).stem == "__init__" else module.split(".")[:-1]
        for name, line in sorted(facts["imports"], key=lambda each: each[1]):
            if dots := len(name) - len(name.lstrip(".")):
                name = ".".join([*package[: len(package) - dots + 1], name[dots:]])
            first_import.setdefault((module, name if name in by_module else name.rpartition(".")[0]), line)
    for (one, other), line in first_import.items():
        if one < other and (other, one) in first_import and not other.startswith(f"{one}."):
            places = [(by_module[one]["file"], line), (by_module[other]["file"], first_import[other, one])]
            weight = by_module[one]["lines"] + by_module[other]["lines"]
            yield Suspect(places=places, claim=f"{one} and {other} import each other", weight=weight)


def unused(files: list[Facts], root: str) -> Iterator[Suspect]:
    used = {name for facts in files for name in facts["private_names"]}
    for facts in files:
        for each in facts["functions"]:
            if (name := each["name"]).startswith("_") and not name.endswith("_") and name not in used:
                claim = f"{name}(), {counted(each['body_lines'], 'line')}"
                yield Suspect(places=[(facts["file"], each["line"])], claim=claim, weight=each["body_lines"])


def swallowed(files: list[Facts], root: str) -> Iterator[Suspect]:
    for facts in files:
        for line, guarded in facts["catch_alls"]:
            claim = f"hides any error in {counted(guarded, 'line')}"
            yield Suspect(places=[(facts["file"], line)], claim=claim, weight=guarded)


def _module(root: str, file: str) -> str:
    """The name that it is imported by: it starts at the outermost package around it."""
    path = Path(root, file)
    parts = [] if path.stem == "__init__" else [path.stem]
    while (path := path.parent).name and (path / "__init__.py").exists():
        parts.insert(0, path.name)
    return ".".join(parts)
