"""What a cached node is given, and what is kept of its output."""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from wavegraph.exceptions import DoNotRetry
from wavegraph.model.caching import CacheEntry, CacheSpec
from wavegraph.model.state import is_private
from wavegraph.model.text import listing
from wavegraph.nodes.calls import Call
from wavegraph.values.encoding import dumps
from wavegraph.values.reducers import misfit

if TYPE_CHECKING:
    from wavegraph.nodes.context import Execution


def only_named(state: Any, cache: CacheSpec | None) -> Any:
    """The state, as a dict or a model, without the keys that the cache does not name.

    A model lacks those fields altogether. If they had their defaults, a node could read one and never know.
    """
    if cache is None:
        return state
    if not isinstance(state, BaseModel):
        return type(state)((key, value) for key, value in state.items() if key in cache.keys)
    narrow = state.model_copy()
    for fields in filter(None, (vars(narrow), narrow.__pydantic_extra__, narrow.__pydantic_private__)):
        for key in fields.keys() - cache.keys:
            del fields[key]
    narrow.__pydantic_fields_set__.intersection_update(cache.keys)
    return narrow


def raise_if_unnamed(error: KeyError | AttributeError, state: Collection[str], cache: CacheSpec | None) -> None:
    """Say why a key is missing, if a cached node has read one that the state has and the cache does not name."""
    key = error.name if isinstance(error, AttributeError) else next(iter(error.args), None)
    if cache and isinstance(key, str) and key in state and key not in cache.keys:
        kind = KeyError if isinstance(error, KeyError) else AttributeError
        raise kind(f"a cached node is given only the keys that its Cache names, and {key!r} is not one") from error


def refuse_private(output: Collection[str], cache: CacheSpec | None) -> None:
    if cache and (private := [key for key in output if is_private(key)]):
        raise DoNotRetry(
            f"a cached node's output is stored and shared, so it cannot set the private {listing(private)}"
        )


async def read_output(entry: CacheEntry | None, call: Call) -> tuple[dict[str, str], list[str]] | None:
    """The JSON of each key of the cached output, and the keys that it replaces. `None` if the node has to run."""
    if not (entry and (text := await call(entry.read))):
        return None
    stored = json.loads(text)
    return stored["output"], stored.get("replaced", [])


async def keep_output(
    entry: CacheEntry | None, call: Call, execution: Execution, output: dict[str, str], replaced: list[str]
) -> None:
    """Cache the output, unless the visit is to wait or to fail although its function has returned."""
    if entry is None or execution.asks or execution.refusal or execution.is_stopped:
        return
    reduced = ((key, reducer) for key, reducer in execution.reducers.items() if key in output)
    if not any(misfit(key, reducer, type(json.loads(output[key]))) for key, reducer in reduced):
        await call(partial(entry.write, dumps({"output": output, "replaced": replaced})))
