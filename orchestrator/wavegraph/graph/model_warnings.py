"""Warnings about a graph's state model. The plan cannot give them, because it sees only the topology."""

from __future__ import annotations

from collections.abc import Iterator
from typing import get_args

from wavegraph.model.text import listing
from wavegraph.model.topology import Reducer
from wavegraph.nodes.program import Program


def model_warnings(program: Program) -> Iterator[str]:
    fields = program.model.model_fields if program.model else {}
    for key, field in fields.items():
        functions = [each for each in field.metadata if _is_reducer(each)]
        if program.model and functions and key not in program.topology.reducers:
            name = getattr(functions[0], "__name__", type(functions[0]).__name__)
            yield (
                f"{program.model.__name__}.{key} is annotated with the function {name!r}, which is not used as a "
                f"reducer: each write replaces the value. Declare one with reducers={{{key!r}: ...}}, "
                f"choosing among {listing(get_args(Reducer))}."
            )
    for inner in program.subgraphs.values():
        yield from model_warnings(inner)


def _is_reducer(metadata: object) -> bool:
    """Whether LangGraph would take this part of an `Annotated` as a reducer, while pydantic ignores it."""
    return (
        callable(metadata) and not isinstance(metadata, type) and not hasattr(metadata, "__get_pydantic_core_schema__")
    )
