"""The spans of a traced run. They name nodes, labels and types of error, and never hold a value or a message."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from wavegraph.engine.nested import tree
from wavegraph.model.codec import digest
from wavegraph.model.outbox import SPANS, ToOutbox
from wavegraph.model.rows import ENDED, Scope, Usage, Work
from wavegraph.model.spans import Attributes, Note, Span
from wavegraph.model.topology import END, START

if TYPE_CHECKING:
    from wavegraph.engine.core.step import Step

_MOST_NOTES = 64


def status_changed(step: Step) -> None:
    """Update the root span. A pause leaves it open. After an end it has been exported, so a retry opens a new one."""
    run = step.run
    if not (run.trace and run.trace.sampled):
        return
    root = run.trace.root
    if run.status in ENDED:
        _export_halted(step, tree.kept_work(step.record, step.record.root) + tree.handlers(step.record))
        root.start = max(root.start, run.created)
        root.attributes |= {"wavegraph.version": run.version, "wavegraph.status": run.status}
        root.attributes |= _usage_attributes(run.total_usage)
        if run.undo:
            root.attributes["wavegraph.undo"] = run.undo.status or "none"
        _export(step, root, error=run.status if run.status in ("failed", "stalled") else None)
    elif root.end is None:
        _note(root, Note("paused" if run.status == "paused" else "resumed", step.at))
    else:
        run.trace.root = _child(step, root, "graph.run", root.attributes | {"wavegraph.retry": True})


def moved(step: Step, work: Work) -> None:
    """Update the span of work that changed phase. The span lasts through all attempts and waits, to the outcome."""
    if not (step.run.trace and step.run.trace.sampled):
        return
    span = work.span = work.span or _open(step, work)
    if work.phase in ("running", "nested") and work.stage == "run":
        note(step, work, "attempt")
    if work.phase in ("backoff", "failed", "done"):
        _export_halted(step, tree.inside(step.record, work))
        if work.failure:
            _note(span, Note("exception", step.at, {"exception.type": work.failure.type}))
    if work.phase in ("failed", "done"):
        span.attributes |= {"wavegraph.attempts": work.attempt} | _usage_attributes(work.usage)
        _export(step, span, error=work.failure.type if work.failure else None)
        work.span = None


def note(step: Step, work: Work, name: str) -> None:
    """Add an event about the current attempt to the work's span, if it has one."""
    if work.span:
        worker: Attributes = {"wavegraph.worker": work.worker} if work.worker else {}
        _note(work.span, Note(name, step.at, {"wavegraph.attempt": work.attempt, **worker}))


def transitions(step: Step, scope: Scope, source: str, targets: list[str], kind: str, label: str | None = None) -> None:
    """Export a span for each step from `source` to a target. `kind` is edge, route or on_error."""
    if not (step.run.trace and step.run.trace.sampled):
        return
    for target in targets or ([END] if kind == "route" else []):
        attributes: Attributes = {"wavegraph.transition": kind, "wavegraph.source": source, "wavegraph.target": target}
        if label is not None:
            attributes["wavegraph.label"] = label
        name = f"{source} -> {target}" if kind == "edge" else f"{source} --{label or kind}--> {target}"
        _export(step, _child(step, _enclosing(step, scope.parent), name, attributes))


def _open(step: Step, work: Work) -> Span:
    attributes: Attributes = {"wavegraph.node": work.node, "wavegraph.visit": work.visit, "wavegraph.turn": work.turn}
    if work.item is not None:
        attributes["wavegraph.item"] = work.item
    name = "graph.input" if work.node == START else work.node
    return _child(step, _enclosing(step, step.owner_of(work)), name, attributes)


def _enclosing(step: Step, key: str | None) -> Span:
    assert step.run.trace
    return (key and step.record.work[key].span) or step.run.trace.root


def _child(step: Step, parent: Span, name: str, attributes: Attributes) -> Span:
    assert step.run.trace
    step.run.trace.spans += 1
    return Span(
        parent.trace, digest(step.run.uid, step.run.trace.spans)[:16], parent.id, name, step.at, None, attributes
    )


def _export_halted(step: Step, works: list[Work]) -> None:
    """Export the open spans of halted work, so that the spans below them have their parents."""
    for work in tree.walk(step.record, works):
        if work.span:
            work.span.attributes["wavegraph.halted"] = True
            _export(step, work.span)
            work.span = None


def _note(span: Span, note: Note) -> None:
    """Add an event to the span. Once the span is full, each new event replaces the last one."""
    span.notes[_MOST_NOTES - 1 :] = [note]


def _export(step: Step, span: Span, error: str | None = None) -> None:
    span.end, span.error = max(step.at, span.start), error
    step.commands.append(ToOutbox(SPANS, replace(span, attributes=dict(span.attributes), notes=list(span.notes))))


def _usage_attributes(usage: Usage | None) -> Attributes:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "wavegraph.usage.model_calls": usage.model_calls,
        "wavegraph.usage.tool_calls": usage.tool_calls,
    }
