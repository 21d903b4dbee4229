"""The kind of wait whose result is that of a task of the user's own Celery app.

The node sends the task itself, since only it has the arguments. It reports the task before it sends it, so that a
cancel at any moment revokes it, and again afterwards, so that a restart does not send it again. Then it stops, and
`watches` has workers poll for the result.
"""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.engine.waits import watches
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import CeleryTask
from wavegraph.model.events import WaitOutcome
from wavegraph.model.rows import Wait, Work
from wavegraph.model.state import Ref


class CeleryTasks(WaitKind[CeleryTask]):
    def opened(self, step: Step, work: Work, wait: Wait, ask: CeleryTask) -> None:
        sending = work.sending.get(ask.id)  # A failover of Redis may have lost the node's earlier reports.
        if sending and sending.result:
            watches.revoke_if_sent(step, sending, step.spec(work).queue)
        else:
            watches.poll(step, work, ask)

    def result_at_hand(self, step: Step, wait: Wait, ask: CeleryTask) -> tuple[Ref, WaitOutcome] | None:
        """The node knows the result if the task could not be sent, or has run inside the node."""
        sending = step.record.work[wait.work].sending.pop(ask.id, None)
        if not (sending and sending.result):
            return None
        return sending.result.value, "error" if sending.result.is_error else "result"

    def closed(self, step: Step, wait: Wait, ask: CeleryTask) -> None:
        watch = step.record.watches.get(ask.task_id)
        if watch and watch.call.action == "poll":  # The task has not ended, or its watch would be gone.
            watches.revoke(step, ask, watch.queue)

    def defer_timeout(self, step: Step, wait: Wait, ask: CeleryTask) -> bool:
        """The task may have ended since the last poll, so one more poll decides."""
        watch = step.record.watches[ask.task_id]
        wait.due, watch.failures, watch.pause = None, 0, 0
        watches.call_now(step, watch)
        return True
