"""Has workers poll and revoke the user's Celery tasks, since only they have the user's app.

Each such call is a task of ours that belongs to no work. So it has a lease and is found by the sweep like any other,
but it runs no node, emits no event, takes no permit and costs no attempt. A revoke goes on after its run has ended.
"""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.model.asks import CeleryTask
from wavegraph.model.celery_tasks import CALL_PREFIX, CeleryCall, Sending, Watch
from wavegraph.model.commands import Start, Stop, Task, Wake
from wavegraph.model.rows import Work
from wavegraph.model.topology import START

_FIRST_PAUSE = 0.05
_GROWTH = 1.5
_REVOKE_PAUSE = 30


def poll(step: Step, work: Work, ask: CeleryTask) -> None:
    """Begin to poll for the task's result."""
    watch = step.record.watches[ask.task_id] = Watch(CeleryCall("poll", ask), step.spec(work).queue)
    call_later(step, watch)


def revoke(step: Step, ask: CeleryTask, queue: str) -> None:
    """Stop polling the task, and revoke it."""
    if earlier := step.record.watches.get(ask.task_id):
        remove(step, earlier)
    watch = step.record.watches[ask.task_id] = Watch(CeleryCall("revoke", ask), queue)
    step.run.revoking.append(ask.task_id)
    call_now(step, watch)


def revoke_unawaited(step: Step, work: Work) -> None:
    """Revoke the tasks that the node has sent and will not wait for, because its attempt has ended first."""
    while work.sending:
        revoke_if_sent(step, work.sending.popitem()[1], step.spec(work).queue)


def revoke_if_sent(step: Step, sending: Sending, queue: str) -> None:
    """A task that is not known to have been sent may have reached the broker all the same."""
    if not (sending.is_sent and sending.result):
        revoke(step, sending.ask, queue)


def restart(step: Step) -> None:
    """Make every call anew, because our tasks and timers may be gone, or belong to another version."""
    record = step.record
    for watch in record.watches.many(step.run.revoking):
        call_now(step, watch)
    if not step.run.unattended_waits:
        return
    for work in tree.walk(record, tree.current_work(record, record.root) + tree.handlers(record)):
        for wait in record.waits.many(work.waits):
            if wait.closed is None and isinstance(wait.ask, CeleryTask):
                watch = record.watches[wait.ask.task_id]
                watch.queue = step.spec(work).queue
                call_now(step, watch)


def call_now(step: Step, watch: Watch) -> None:
    _stop(step, watch)
    run, ask, queues = step.run, watch.call.ask, step.topology.queues
    run.last_task_id += 1
    watch.task_id = run.last_task_id
    task = Task(watch.task_id, _key(watch), run.id, START, ask.id, step.record.root.state, celery_call=watch.call)
    is_bulk = False
    if watch.call.action == "poll":  # It needs the node's private values, to keep them out of the task's error.
        work = step.record.work[step.record.waits[ask.id].work]
        task.snapshot, task.private, is_bulk = work.snapshot, list(run.private), step.item_of(work) is not None
    # A deploy may have removed the queue of a node whose task has yet to be revoked.
    step.commands.append(Start(task, watch.queue if watch.queue in queues else min(queues), bulk=is_bulk))


def call_later(step: Step, watch: Watch) -> None:
    _stop(step, watch)
    if watch.call.action == "poll":
        watch.pause = min(max(watch.pause * _GROWTH, _FIRST_PAUSE), watch.call.ask.longest_pause)
    else:
        watch.pause = _REVOKE_PAUSE
    watch.due = step.at + watch.pause
    step.commands.append(Wake(_key(watch), watch.due))


def remove(step: Step, watch: Watch) -> None:
    _stop(step, watch)
    if watch.call.action == "revoke":
        step.run.revoking.remove(watch.call.ask.task_id)
    del step.record.watches[watch.call.ask.task_id]


def _stop(step: Step, watch: Watch) -> None:
    if watch.task_id is not None:
        step.commands.append(Stop(watch.task_id))
    if watch.due is not None:
        step.commands.append(Wake(_key(watch), None))
    watch.task_id = watch.due = None


def _key(watch: Watch) -> str:
    return CALL_PREFIX + watch.call.ask.task_id
