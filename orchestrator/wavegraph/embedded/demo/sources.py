"""Which files there are to survey, and reading one."""

from __future__ import annotations

import ast
import os
import sysconfig
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import did_you_mean, printable

MOST_FILES = 5_000

_LARGEST_FILE = 2 * 2**20
_STANDARD_PACKAGES = ("asyncio", "concurrent", "email", "http", "json", "logging", "multiprocessing", "urllib")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


def find_sources(folder: Path | None) -> dict[str, Any]:
    """The survey's input: `root`, the `files` below it, and what is already known to be `unlisted`, with the reason."""
    if folder and not folder.is_dir():
        neighbours = (str(each) for each in folder.parent.glob("*/"))
        problem = "is not a folder." if folder.exists() else f"does not exist.{did_you_mean(folder, neighbours)}"
        raise InvalidInput(f"{folder} {problem}")
    root = (folder or Path(sysconfig.get_path("stdlib"))).resolve()
    files: list[str] = []
    unlisted: dict[str, str] = {}

    def leave_out(path: Path, reason: str) -> None:
        unlisted[printable(str(path.relative_to(root)))] = reason

    for top in [root] if folder else [root / package for package in _STANDARD_PACKAGES]:
        for path in _walk(top, lambda error: leave_out(Path(error.filename), error.strerror)):
            name = str(path.relative_to(root))
            if name.encode(errors="replace").decode() == name:
                files.append(name)
            else:
                leave_out(path, "its name is not UTF-8")
            if len(files) > MOST_FILES:
                raise InvalidInput(f"{root} has more than {MOST_FILES:,} .py files. Choose a folder inside it.")
    if not files and not unlisted:
        raise InvalidInput(f"there is no .py file in {root}. Choose another folder, or give none.")
    return {"root": str(root), "files": sorted(files), "unlisted": unlisted}


def read_source(path: Path) -> tuple[list[str], ast.Module]:
    """Its lines and its tree. Python's own rules decide the encoding."""
    path.stat()  # so that a broken link says what is wrong with it
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"it is larger than {_LARGEST_FILE // 2**20} MiB")
    text = decode_source(path.read_bytes())
    with warnings.catch_warnings(action="ignore"):
        return text.removesuffix("\n").split("\n") if text else [], ast.parse(text)


def _walk(top: Path, on_error: Any) -> Iterator[Path]:
    """Links to folders are not followed, so there is no loop to fall into."""
    for folder, inner, names in os.walk(top, onerror=on_error):
        inner[:] = [name for name in inner if not _is_foreign(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _is_foreign(folder: Path) -> bool:
    return folder.name.startswith(".") or folder.name in _NOT_SOURCE or os.path.lexists(folder / "pyvenv.cfg")
