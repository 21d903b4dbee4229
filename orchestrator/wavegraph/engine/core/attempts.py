"""One piece of work, from its first task to its outcome.

idle ─▶ queued ─▶ running ─▶ done | failed
  ▲        ▲         ├─▶ lost ─▶ running      the same task; costs one of three starts
  │        └─────────┤                        handed back; costs nothing
  ├──── backoff ◀────┤                        costs an attempt
  └──── asking ◀─────┘                        costs nothing
"""

from __future__ import annotations

from collections.abc import Sequence

from wavegraph.engine.core import caching, reduction
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import handlers, undo_log
from wavegraph.engine.waits import watches
from wavegraph.model.asks import ContextAsk
from wavegraph.model.codec import digest
from wavegraph.model.commands import LogFailure, Start, Stop, Task
from wavegraph.model.events import NodeEndEvent, NodeErrorEvent, NodeStartEvent, NodeStreamEvent
from wavegraph.model.facts import Journalled, Succeeded
from wavegraph.model.formats import COMPOSITION
from wavegraph.model.limits import Limit, Quota
from wavegraph.model.rows import Failure, JournalEntry, Usage, Work
from wavegraph.model.state import Ref, public
from wavegraph.model.text import did_you_mean, full_name, listing
from wavegraph.model.topology import NodeSpec

MAX_STARTS = 3
LONGEST_BACKOFF = 300


def dispatch(step: Step, work: Work, spec: NodeSpec) -> None:
    """Give the work a new task, and send it."""
    limit = spec.limit
    if work.stage == "run" and limit and limit.per is not None and limit.per not in step.record.refs(work.snapshot):
        fail(step, work, Failure.of("KeyError", limit.missing_key), retryable=False)
        return
    step.run.last_task_id += 1
    work.task_id = step.run.last_task_id
    step.move(work, "queued")
    _send(step, work, spec, again=False)


def revoke(step: Step, work: Work) -> None:
    """Stop the work's task, if it has one. Its later reports are ignored."""
    if work.task_id is not None:
        step.commands.append(Stop(work.task_id, awaited=undo_log.await_stop(step, work)))
        work.revoked, work.task_id = work.task_id, None


def started(step: Step, work: Work, worker: str | None) -> None:
    """A worker has claimed the task. Its timeout starts now."""
    # A loss is counted only now, because until another worker starts the task, the first one may still finish it.
    work.losses += work.phase == "lost"
    work.worker = worker
    step.move(work, "running", wake_in=step.spec(work).timeout)
    if work.stage == "run":
        announce_start(step, work)


def announce_start(step: Step, work: Work) -> None:
    """Emit the start event, which also tells readers to drop what an earlier start has streamed."""
    if work.item is None or work.stream_from is not None:  # A map's items have progress events instead.
        step.emit_for(NodeStartEvent, work, worker=work.worker, void_from=work.stream_from)
    work.stream_from = None


def emitted(step: Step, work: Work, data: Ref) -> None:
    """Turn a `ctx.emit` into an event, or fail the work if the run has too many."""
    if step.run.seq >= step.run.max_events:
        revoke(step, work)
        problem = f"ctx.emit: the run has too many events: the limit is {step.run.max_events:,} (WAVEGRAPH_MAX_EVENTS)"
        fail(step, work, Failure.untyped(problem), retryable=False)
        return
    step.emit_for(NodeStreamEvent, work, data=data)
    work.stream_from = work.stream_from or step.run.seq


def journalled(step: Step, work: Work, fact: Journalled) -> None:
    """Add the result of a `ctx.step` to the work's journal."""
    step.record.journal[f"{work.identity}/{work.steps}"] = JournalEntry(fact.name, fact.value)
    work.steps += 1
    undo_log.update(step, work)
    if fact.usage:
        _add_usage(step, work, fact.usage)
    if fact.streamed is not None:
        for data in fact.streamed:
            if work.task_id is not None:  # The limit on events may have failed the work.
                emitted(step, work, data)
        work.stream_from = None


def lost(step: Step, work: Work, handed_back: bool) -> None:
    """The task's lease has ended. Send the task again, unless it has lost its worker too often."""
    if not handed_back and work.losses + 1 >= MAX_STARTS:
        revoke(step, work)
        problem = f"its process died or froze in each of {MAX_STARTS} starts, last on {work.worker}"
        fail(step, work, Failure.of("WorkerLost", problem), retryable=False)
        return
    if handed_back:
        step.move(work, "queued")
    else:  # This is not a `move`, so the timeout stays in force: the worker may be alive after all.
        work.phase = "lost"
    _send(step, work, step.spec(work), again=True)


def fail(step: Step, work: Work, failure: Failure, *, retryable: bool = True, is_logged: bool = False) -> None:
    """End the attempt. The work backs off if it has a retry left, and fails otherwise.

    `is_logged` says that the cause is in the log already, from the node that raised it.
    """
    watches.revoke_unawaited(step, work)
    spec = step.spec(work)
    delay = None
    if retryable and work.attempt <= spec.retries:
        jitter = int(digest(work.identity, work.turn, work.attempt), 16) / 2**128
        delay = min(spec.backoff * 2 ** min(work.attempt - 1, 30), LONGEST_BACKOFF) * (1 + jitter) / 2
    step.emit_for(
        NodeErrorEvent, work, error=failure.message, traceback=failure.traceback, retry_in=delay, usage=work.usage
    )
    if not is_logged:
        where = (step.run.id, step.scope_of(work).path, work.node, work.item, work.visit, work.attempt)
        step.commands.append(LogFailure(*where, failure, is_last=delay is None))
    work.failure = failure
    if delay is None:
        work.output, work.replaced = None, []
        step.move(work, "failed")
        step.agenda.append(work)
    else:
        work.attempt += 1
        step.move(work, "backoff", wake_in=delay)


def deliver(step: Step, work: Work, output: dict[str, Ref], replaced: Sequence[str] = ()) -> None:
    """Take the output of a subgraph or a map. If user code must validate or route it, that is one more task."""
    is_typed = step.graph_of(work).schema is not None
    cached = bool(work.items and 0 < work.items.cached == work.items.size)
    fact = Succeeded(output=output, replaced=list(replaced), cached=cached)
    succeed(step, work, fact, finished=step.spec(work).routes is None and not is_typed)


def succeed(step: Step, work: Work, fact: Succeeded, *, finished: bool = True) -> None:
    """Take the work's output. Unless it is `finished`, a task has yet to validate it and call the router."""
    watches.revoke_unawaited(step, work)
    if fact.needs_composition:
        step.require(COMPOSITION)
    if work.item is None and (failure := reduction.check(step, work, fact, is_final=finished)):
        fail(step, work, failure, retryable=False)
        return
    if work.stage == "run" and work.item is None:
        ended = {"output": public(fact.output), "replaced": fact.replaced, "cached": fact.cached}
        step.emit_for(NodeEndEvent, work, work.since, usage=work.usage, **ended)
    elif fact.cached:
        caching.count_item(step, work)
    work.output, work.replaced, work.failure = fact.output, fact.replaced, fact.router_failure
    if not finished and work.item is None:
        work.stage = "finish"
        step.begin(work)
        return
    if fact.label is not None:
        _choose_route(step, work, fact.label)
    if work.failure:
        step.emit_for(
            NodeErrorEvent, work, error=work.failure.message, traceback=work.failure.traceback, in_router=True
        )
    step.move(work, "done")
    step.agenda.append(work)


def _add_usage(step: Step, work: Work, usage: Usage) -> None:
    """Add an agent's usage to the run, the work, and all the work that encloses it."""
    name = full_name(step.scope_of(work).path, work.node)
    step.run.usage[name] = step.run.usage.get(name, Usage()) + usage
    key: str | None = work.key
    while key is not None:
        owner = step.record.work[key]
        owner.usage = (owner.usage or Usage()) + usage
        key = step.owner_of(owner)


def _choose_route(step: Step, work: Work, returned: str | list[str]) -> None:
    """Note where the router's labels lead. If one of them is unknown, the router fails, and none is followed."""
    spec = step.spec(work)
    routes = spec.routes or {}
    for label in [returned] if isinstance(returned, str) else returned:
        if label not in routes:
            known = f"its labels are {listing(routes)}.{did_you_mean(label, routes)}"
            work.failure = Failure.untyped(f"the router of {work.node!r} returned {label!r}, but {known}")
            return
    work.targets = list(spec.targets_of(returned))
    if isinstance(returned, str):
        work.label = returned
    else:
        work.routes = {label: list(routes[label]) for label in returned}


def _quota(step: Step, work: Work, limit: Limit) -> Quota:
    if limit.per is None:
        return limit.quota()
    return limit.quota(step.record.text(step.record.refs(work.snapshot)[limit.per]))


def _send(step: Step, work: Work, spec: NodeSpec, *, again: bool) -> None:
    assert work.task_id is not None
    run, scope = step.run, step.scope_of(work)
    task = Task(work.task_id, work.key, run.id, work.node, work.identity, work.snapshot, scope.path, work.stage)
    task.item, task.visit, task.attempt, task.steps = work.item, work.visit, work.attempt, work.steps
    task.private += run.private
    task.scheduled_for = run.scheduled_for
    task.awaited = bool(spec.map and spec.map.concurrency)
    for wait in step.record.waits.many(work.waits):
        if (result := wait.result_for(work)) is not None:
            task.answers[wait.ask.id] = result
        if isinstance(wait.ask, ContextAsk) and (
            result is not None or (wait.ask.keeps_first_call and not wait.is_refused)
        ):
            task.signatures[wait.ask.id] = wait.ask.signature
    for wait_id, sending in work.sending.items():
        task.sending[wait_id], task.signatures[wait_id] = sending, sending.ask.signature
    if work.stage == "finish":
        task.output, task.replaced = work.output, work.replaced
    if scope.is_handler:
        handlers.add_inputs(step, work, task)
    if work.stage == "run" and spec.limit:
        task.quota = _quota(step, work, spec.limit)
    task.cache = caching.use_for(step, work, spec)
    if run.trace:
        task.traceparent = run.trace.header(work.span)
    is_bulk = step.item_of(work) is not None
    step.commands.append(Start(task, spec.queue, again, is_bulk))
