"""What `ctx.call` and `ctx.spawn` do inside their node."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from wavegraph.model.asks import ChildAsk, Signature
from wavegraph.model.codec import digest
from wavegraph.model.state import HANDLE, Ref
from wavegraph.model.text import storable
from wavegraph.nodes.waiting import wait_for
from wavegraph.values.children import returned
from wavegraph.values.encoding import encode
from wavegraph.values.refs import refer
from wavegraph.values.submission import Input, check_id

if TYPE_CHECKING:
    from wavegraph.nodes.context import Execution
    from wavegraph.nodes.program import Program

_LONGEST_INPUT_SHOWN = 80


@runtime_checkable
class Callee(Protocol):
    """A `Graph`, which this layer cannot name."""

    @property
    def name(self) -> str: ...

    def _program(self) -> Program: ...


def run_child(
    execution: Execution,
    next_wait_id: Callable[[str, str], str],
    kind: Literal["call", "spawn"],
    graph: str | Callee,
    input: object,
    run_id: str | None,
) -> Any:
    program = graph._program() if isinstance(graph, Callee) else None
    name = program.topology.name if program else check_id(graph, "a graph's name")
    given = Input.of(input, program.topology if program else None)
    text = encode(given.values, f"the input of {name!r}")
    chosen = "" if run_id is None else f", run_id={check_id(run_id, 'run_id')!r}"
    shown = f"ctx.{kind}({name!r}, {storable(text, _LONGEST_INPUT_SHOWN)}{chosen})"
    wait_id, values = next_wait_id(kind, name), dict[Ref, str]()
    ask = ChildAsk(
        kind=kind,
        id=wait_id,
        signature=Signature(shown, digest(given.digest, chosen)),
        graph=name,
        run_id=run_id or digest(execution.task.identity, wait_id),
        input=refer(text, values),
        private={key: HANDLE + digest(wait_id, key) for key in given.private},
    )
    if wait_id not in execution.inputs.answers:
        execution.ask_values |= values
        for key, value in given.private.items():
            execution.ask_private[ask.private[key]] = json.loads(encode(value, key)) if execution.portable else value
        if program and not execution.portable:
            execution.ask_private[ask.program_handle] = program
    return returned(json.loads(wait_for(execution, ask)))
