"""Where an in-process run is kept: one document format, and the stores that hold it.

A store's library is imported when its checkpointer is first made.
"""

from wavegraph.checkpoints.files import FileCheckpointer
from wavegraph.checkpoints.memory import MemoryCheckpointer
from wavegraph.checkpoints.postgres import PostgresCheckpointer
from wavegraph.checkpoints.protocol import Checkpoint, Checkpointer
from wavegraph.checkpoints.redis import RedisCheckpointer
from wavegraph.checkpoints.s3 import S3Checkpointer
from wavegraph.checkpoints.urls import checkpointer_at

__all__ = [
    "Checkpoint",
    "Checkpointer",
    "FileCheckpointer",
    "MemoryCheckpointer",
    "PostgresCheckpointer",
    "RedisCheckpointer",
    "S3Checkpointer",
    "checkpointer_at",
]
