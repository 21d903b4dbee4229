"""Imports the user's graphs for a command whose stdout is data. What their modules print goes to stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavegraph.graph import Graph


def one_graph(target: str) -> Graph:
    from wavegraph_workers.loader import load_graph

    with redirect_stdout(sys.stderr):
        return load_graph(target)


def all_graphs(targets: Iterable[str]) -> dict[str, Graph]:
    from wavegraph_workers.loader import load_graphs

    with redirect_stdout(sys.stderr):
        return load_graphs(targets)
