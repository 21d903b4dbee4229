"""`ctx.undoing`: what an undo knows of the visit that it undoes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from wavegraph.model.commands import Task
from wavegraph.model.state import public
from wavegraph.nodes.inputs import Inputs
from wavegraph.values.encoding import decode_all


@dataclass(frozen=True)
class Undoing:
    node: str
    idempotency_key: str
    finished: bool
    """False if the visit failed or was stopped. Its effect may have happened all the same."""
    steps: dict[str, Any]
    """The value of each `ctx.step` that it journalled, by name."""
    output: Any
    """The public keys that it returned, or an item's result. It is `None` unless the visit has finished."""

    @classmethod
    def of(cls, task: Task, inputs: Inputs) -> Undoing | None:
        if task.undoes is None:
            return None
        output = None
        if task.output is not None:
            output = decode_all(public(inputs.output)) if task.item is None else json.loads(inputs.output[""])
        steps = decode_all(inputs.undone_journal)
        return cls(task.undoes.node, task.undoes.identity, task.output is not None, steps, output)
