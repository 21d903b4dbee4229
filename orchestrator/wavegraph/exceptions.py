"""Everything that wavegraph raises, and the exceptions that a node raises to it."""

from __future__ import annotations

import typing


class WavegraphError(Exception):
    """The base of all our errors. The message is meant for people."""


class GraphError(WavegraphError):
    """A graph cannot run as it was declared."""


class InvalidInput(WavegraphError, ValueError):
    """An input, an answer or an option was refused. Nothing was stored."""


class StateCollision(WavegraphError):
    """Two nodes of one wave set the same key."""


class UnknownGraph(WavegraphError, LookupError):
    """No graph has that name."""


class UnknownRun(WavegraphError, LookupError):
    """No run has that id."""


class UnknownBulkAction(WavegraphError, LookupError):
    """No bulk action has that id."""


class RunConflict(WavegraphError):
    """A request does not fit the run: its id is taken by another input, or it is in the wrong status."""


class UnknownSchedule(WavegraphError, LookupError):
    """No schedule has that name."""


class ScheduleConflict(WavegraphError):
    """A request does not fit the schedule: it is declared in code, or the cluster's release has no schedules."""


class DamagedRecord(WavegraphError):
    """Something stored cannot be read: it is damaged, or a newer release wrote it."""


class UnknownBlob(WavegraphError, LookupError):
    """The blob store has no blob with that id."""


class DamagedBlob(DamagedRecord):
    """What the blob store has is not what was put."""


class BlobStoreUnavailable(WavegraphError):
    """The blob store cannot be reached, or refuses to do the work."""


class CheckpointError(WavegraphError):
    """A checkpoint cannot be used or saved. It was left as it is."""


class CheckpointConflictError(CheckpointError):
    """Another writer saved this checkpoint first."""


class UnknownInterrupt(WavegraphError, LookupError):
    """The run has asked no question with that id."""


class InterruptAlreadyResolved(WavegraphError):
    """The question is no longer open."""


class ConfigurationError(WavegraphError):
    """A setting is missing or wrong, or a module to serve does not import."""


class RedisUnavailable(WavegraphError):
    """Redis cannot be reached, or refuses to do the work."""


class ArchiveUnavailable(WavegraphError):
    """What was asked for is in the archive, or may be, and this process cannot reach that."""


class ResultTimeout(WavegraphError, TimeoutError):
    """The run was still going when the wait ran out. It carries on."""


class TaskFailed(WavegraphError):
    """The Celery task of a `ctx.task` failed, was revoked, timed out or could not be sent."""

    def __init__(self, message: str, task: str = "", task_id: str = "", type: str = "", traceback: str = "") -> None:
        """`type` is the class name of the task's exception, and `traceback` is its worker's."""
        super().__init__(message)
        self.task, self.task_id, self.type, self.traceback = task, task_id, type, traceback
        if task_id:
            self.add_note(f"The task's id is {task_id}.\n{traceback}".rstrip())


class DoNotRetry(WavegraphError):
    """Raise this in a node to fail it at once, whatever `retries` it has left."""


class ChildFailed(WavegraphError):
    """The run that `ctx.call` started did not end as done. The message gives the cause."""

    def __init__(
        self, message: str, *, run_id: str = "", status: str = "failed", errors: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.status = status
        """The child's status, or "deleted"."""
        self.errors = errors or {}
        """The `errors` of its result."""


class WavegraphWarning(UserWarning):
    """A run goes on, but perhaps not as its owner meant."""


class Suspended(BaseException):
    """Unwinds a node that has to wait. It is no `Exception`, so that `except Exception` lets it pass."""


class InterruptException(Suspended):
    """Unwinds a node that has asked a question."""

    def __init__(self, interrupt: typing.Any) -> None:
        """`interrupt` is the `Interrupt` that describes the question."""
        super().__init__(interrupt.question)
        self.interrupt = interrupt
