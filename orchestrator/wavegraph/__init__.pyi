from . import exceptions as exceptions
from .blobs.access import LocalBlobs as LocalBlobs
from .blobs.reading import AsyncBlobFile as AsyncBlobFile, BlobFile as BlobFile
from .client import (
    AsyncClient as AsyncClient,
    AsyncRun as AsyncRun,
    AsyncSchedule as AsyncSchedule,
    AsyncSeries as AsyncSeries,
    AuditEntry as AuditEntry,
    BulkAction as BulkAction,
    Check as Check,
    Client as Client,
    Explanation as Explanation,
    FailureGroup as FailureGroup,
    Finding as Finding,
    Fleet as Fleet,
    ForkSummary as ForkSummary,
    GraphInfo as GraphInfo,
    GraphOverview as GraphOverview,
    Page as Page,
    PausedGraph as PausedGraph,
    QueueInfo as QueueInfo,
    Run as Run,
    RunSummary as RunSummary,
    Schedule as Schedule,
    ScheduleOutcome as ScheduleOutcome,
    ScheduleSummary as ScheduleSummary,
    Series as Series,
    WaveSummary as WaveSummary,
    WorkerInfo as WorkerInfo,
)
from .exceptions import (
    ArchiveUnavailable as ArchiveUnavailable,
    BlobStoreUnavailable as BlobStoreUnavailable,
    CheckpointConflictError as CheckpointConflictError,
    CheckpointError as CheckpointError,
    ChildFailed as ChildFailed,
    ConfigurationError as ConfigurationError,
    DamagedBlob as DamagedBlob,
    DamagedRecord as DamagedRecord,
    DoNotRetry as DoNotRetry,
    GraphError as GraphError,
    InterruptAlreadyResolved as InterruptAlreadyResolved,
    InterruptException as InterruptException,
    InvalidInput as InvalidInput,
    RedisUnavailable as RedisUnavailable,
    ResultTimeout as ResultTimeout,
    RunConflict as RunConflict,
    ScheduleConflict as ScheduleConflict,
    StateCollision as StateCollision,
    Suspended as Suspended,
    TaskFailed as TaskFailed,
    UnknownBlob as UnknownBlob,
    UnknownBulkAction as UnknownBulkAction,
    UnknownGraph as UnknownGraph,
    UnknownInterrupt as UnknownInterrupt,
    UnknownRun as UnknownRun,
    UnknownSchedule as UnknownSchedule,
    WavegraphError as WavegraphError,
    WavegraphWarning as WavegraphWarning,
)
from .graph import Graph as Graph, GraphNode as GraphNode, Node as Node
from .model.blobs import Blob as Blob
from .model.caching import Cache as Cache
from .model.events import (
    GraphEndEvent as GraphEndEvent,
    GraphMigrateEvent as GraphMigrateEvent,
    GraphStartEvent as GraphStartEvent,
    GraphStreamEvent as GraphStreamEvent,
    MapProgressEvent as MapProgressEvent,
    NodeEndEvent as NodeEndEvent,
    NodeErrorEvent as NodeErrorEvent,
    NodeInterruptEvent as NodeInterruptEvent,
    NodeStartEvent as NodeStartEvent,
    NodeStreamEvent as NodeStreamEvent,
    NodeWaitEndEvent as NodeWaitEndEvent,
    NodeWaitEvent as NodeWaitEvent,
    RequestEvent as RequestEvent,
    RouteEvent as RouteEvent,
    SignalEvent as SignalEvent,
    SignalSetAsideEvent as SignalSetAsideEvent,
    SuperstepEndEvent as SuperstepEndEvent,
    SuperstepStartEvent as SuperstepStartEvent,
    UndoProgressEvent as UndoProgressEvent,
)
from .model.interrupts import Interrupt as Interrupt
from .model.limits import Limit as Limit
from .model.rows import Usage as Usage
from .model.signals import Signal as Signal
from .model.state import Replace as Replace
from .model.topology import END as END, START as START
from .nodes.asking import request_human_input as request_human_input
from .nodes.context import Context as Context
from .nodes.hooks import on_worker_start as on_worker_start
from .observe.console import ConsoleTrace as ConsoleTrace
from .runner import Runner as Runner
