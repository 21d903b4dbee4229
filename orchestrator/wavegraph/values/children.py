"""What both drivers do with a child run: make its record from its parent's wait, and give that wait its result.

The result is `{"value": ...}`, or `{"error": ..., "message": ..., "details": ...}` for the node to raise.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from wavegraph.exceptions import ChildFailed, DoNotRetry, InvalidInput, RunConflict, UnknownGraph, WavegraphError
from wavegraph.model.asks import ChildAsk
from wavegraph.model.blobs import USE_A_BLOB
from wavegraph.model.facts import ChildReported, Submitted
from wavegraph.model.formats import WAITS
from wavegraph.model.outbox import Link
from wavegraph.model.rows import Wait
from wavegraph.model.state import Ref, State
from wavegraph.model.text import storable
from wavegraph.model.topology import Topology
from wavegraph.settings import bounds
from wavegraph.values.encoding import dumps
from wavegraph.values.labels import check_labels
from wavegraph.values.record import Record
from wavegraph.values.refs import refer
from wavegraph.values.submission import Input, new_run

_ERRORS = {each.__name__: each for each in (ChildFailed, DoNotRetry, InvalidInput, RunConflict, UnknownGraph)}
_LONGEST_CAUSE = 1_000
_ERRORS_KEPT = 100
_MOST_BYTES_CHECKED = 4_096
"""Of an input. A coordinator advances no run while it applies a JSON Schema, which takes seconds for a megabyte."""


@dataclass
class Reply:
    """A fact for the parent, and the values that it refers to."""

    fact: ChildReported
    values: dict[Ref, str] = field(default_factory=dict)


@dataclass
class ChildCall:
    """A parent's wait on a child run."""

    parent: Record
    wait: Wait

    @property
    def ask(self) -> ChildAsk:
        assert isinstance(self.wait.ask, ChildAsk)
        return self.wait.ask

    def new_run(self, topology: Topology, private: State) -> tuple[Record, Submitted]:
        """The child's record, and the fact that starts it. Raises if the child must not be started."""
        parent, ask = self.parent.run, self.ask
        depth = parent.depth + 1 if ask.kind == "call" else 0
        if depth > bounds().max_call_depth:
            raise DoNotRetry(
                f"{ask.signature.text} would be {depth} calls deep, and {bounds().passed('max_call_depth')}"
            )
        given = Input({key: dumps(value) for key, value in self.parent.value(ask.input).items()}, private)
        is_small = len(self.parent.text(ask.input)) <= _MOST_BYTES_CHECKED
        record, fact = new_run(
            topology, given, ask.run_id, window=parent.window, priority=parent.priority, checks_early=is_small
        )
        run, work = record.run, self.parent.work.peek(self.wait.work)
        run.uid, run.parent, run.depth = Link(parent.uid, ask.id).child, parent.id, depth
        run.labels = check_labels(parent.labels | run.labels)
        run.features = sorted({*run.features, WAITS})
        run.traceparent = parent.trace.header(work.span if work else None) if parent.trace else parent.traceparent
        return record, fact

    def started(self) -> Reply:
        """The reply to `ctx.spawn`."""
        return self._reply({"value": self.ask.run_id})

    def refused(self, error: WavegraphError) -> Reply:
        """The reply if the child could not be started."""
        reply = self._error(type(error).__name__, str(error))
        reply.fact.is_refused = True
        return reply

    def ended(self, result: State, stalls: list[str]) -> Reply:
        if result["_status"] != "done":
            causes = [f"{node}: {error}" for node, error in result["errors"].items()] + stalls
            return self.failed(result["_status"], "; ".join(causes), result["errors"])
        if (size := len(dumps(result))) > bounds().max_value_bytes:
            limit = bounds().passed("max_value_bytes")
            return self.failed("done", f"its result takes {size:,} bytes as JSON, and {limit}. {USE_A_BLOB}")
        return self._reply({"value": result})

    def failed(self, status: str, cause: str, errors: dict[str, str] | None = None) -> Reply:
        """The reply if the child has no result to give. A long cause keeps its end, which names the first error."""
        ask = self.ask
        what = {"failed": "failed", "stalled": "stalled", "done": "is done, but"}.get(status, f"was {status}")
        why = cause and f"{'' if status == 'done' else ':'} {storable(cause, _LONGEST_CAUSE)}"
        details = {"run_id": ask.run_id, "status": status, "errors": dict([*(errors or {}).items()][:_ERRORS_KEPT])}
        return self._error("ChildFailed", f"the child run {ask.run_id!r} of {ask.graph!r} {what}{why}", **details)

    def _error(self, kind: str, message: str, **details: object) -> Reply:
        return self._reply({"error": kind, "message": message, "details": details})

    def _reply(self, result: dict[str, object]) -> Reply:
        values: dict[Ref, str] = {}
        ref = refer(dumps(result), values)
        return Reply(
            ChildReported(wait=self.ask.id, opening=self.wait.openings, result=ref, is_error="error" in result), values
        )


def returned(result: dict[str, Any]) -> Any:
    """Return the value in a wait's result, or raise its error."""
    if "error" in result:
        raise _ERRORS.get(result["error"], WavegraphError)(result["message"], **result["details"])
    return result["value"]
