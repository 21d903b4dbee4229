"""What every wait on `ctx` does inside its node: it finds its result, or stops the node until there is one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from wavegraph.exceptions import DoNotRetry, Suspended
from wavegraph.model.asks import Ask, ContextAsk

if TYPE_CHECKING:
    from wavegraph.nodes.context import Execution

MOST_WAITS = 1_000
"""Of one visit. Each start of the node replays all its earlier waits."""


def wait_for(execution: Execution, ask: Ask, begin: Callable[[], Ask] | None = None) -> str:
    """Return the JSON of the wait's result, or stop the node.

    `begin` is called just before the node stops. It starts what the node will wait for, and returns the ask for that.
    """
    assert isinstance(ask, ContextAsk)
    signatures, now = execution.task.signatures, ask.signature
    if (before := signatures.get(ask.id)) and before.digest != now.digest:
        refuse(
            execution,
            f"this visit called {before.text} in an earlier start, and now calls {now.text} in its place. A node must "
            "repeat its waits with the same arguments: compute those that vary in a ctx.step.",
        )
    if (result := execution.inputs.answers.get(ask.id)) is not None:
        return result
    if not before and len(signatures) >= MOST_WAITS:
        refuse(
            execution, f"one visit may wait {MOST_WAITS:,} times. To wait more often, loop in the graph or use a map."
        )
    execution.asks[ask.id] = begin() if begin else ask
    raise Suspended(now.text)


def refuse(execution: Execution, problem: str) -> NoReturn:
    """Fail the node for good. It is unwound as for a wait, so that `except Exception` cannot let it go on."""
    execution.refusal = execution.refusal or DoNotRetry(problem)
    raise Suspended(problem)
