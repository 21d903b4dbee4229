"""Stores a reducer's key as a base and its additions, so that a wave stores only what it adds.

Such a value is a tree. Its leaves are ordinary values, in order. Each inner node is a `Segments`, named by its content
like any value, and has about `_FAN_OUT` parts for each level below it. So an addition writes one small new root and
shares the rest, and a reader needs one round trip for each level that it has not cached.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from wavegraph.model.codec import Codec, digest
from wavegraph.model.state import SEGMENTED, Ref
from wavegraph.model.topology import Reducer
from wavegraph.values.encoding import dumps
from wavegraph.values.reducers import combine

_FAN_OUT = 8


@dataclass(frozen=True)
class Segments:
    reducer: Reducer
    parts: list[tuple[int, Ref]]
    """Each part's level and ref. An addition has level 0, and a group of parts is one level above them."""
    size: int = 0
    """Only in a root: the bytes of the whole value's JSON. For "merge" it also counts overwritten entries."""
    base_size: int = 0
    """Only in a root: the bytes of the value when it was last stored whole."""


_CODEC: Codec[Segments] = Codec(Segments, "a value of the run")


def segments_in(text: str) -> Segments | None:
    """The inner node that a stored text holds, or `None` if the text is JSON."""
    return _CODEC.load(text[1:]) if text.startswith(SEGMENTED) else None


def extend(root: Segments, additions: Sequence[Ref], size: int) -> tuple[Ref, dict[Ref, str]]:
    """Add to a value. Returns the ref of the new root, and the texts that have to be stored."""
    parts, texts = list(root.parts), dict[Ref, str]()

    def store(node: Segments) -> Ref:
        text = SEGMENTED + _CODEC.dump(node)
        texts[ref := SEGMENTED + digest(text)] = text
        return ref

    for addition in additions:
        parts.append((0, addition))
        while len(parts) >= _FAN_OUT and parts[-_FAN_OUT][0] == parts[-1][0]:
            parts[-_FAN_OUT:] = [(parts[-1][0] + 1, store(Segments(root.reducer, parts[-_FAN_OUT:])))]
    return store(Segments(root.reducer, parts, size, root.base_size)), texts


def join(reducer: Reducer, leaves: Sequence[str]) -> str:
    """The JSON of the whole value, from that of its leaves. Lists are joined as text, without being parsed."""
    if reducer == "append":
        return f"[{','.join(filter(None, (leaf[1:-1] for leaf in leaves)))}]"
    return dumps(combine(reducer, map(json.loads, leaves)))


def joined_size(sizes: Sequence[int]) -> int:
    """The bytes of lists or dicts of these sizes once they are joined, if no entry overwrites another."""
    return max(1 + sum(size - 1 for size in sizes if size > 2), 2)
