"""From a URL to a checkpointer."""

from __future__ import annotations

import re
from urllib.parse import unquote

from wavegraph.checkpoints.base import BaseCheckpointer
from wavegraph.checkpoints.files import FileCheckpointer
from wavegraph.checkpoints.postgres import PostgresCheckpointer
from wavegraph.checkpoints.redis import RedisCheckpointer
from wavegraph.checkpoints.s3 import S3Checkpointer
from wavegraph.exceptions import ConfigurationError


def checkpointer_at(url: str) -> BaseCheckpointer:
    """Nothing connects until it is used. Close it, or use it in a `with`. No refusal quotes the URL."""
    scheme, _, rest = url.strip().partition(":")
    match scheme:
        case "file" if found := re.fullmatch(r"(?://(?:localhost)?(?=/)|(?!//))(.+)", rest):
            return FileCheckpointer(unquote(found[1]))
        case "file":
            raise ConfigurationError("a folder's URL is file:relative/path or file:///absolute/path")
        case (
            "redis" | "rediss" | "unix" | "redis+socket" | "socket" | "redis+sentinel" | "rediss+sentinel" | "sentinel"
        ):
            return RedisCheckpointer(url)
        case "postgresql" | "postgres" if rest.startswith("//"):
            return PostgresCheckpointer(url.strip())
        case "s3" if found := re.fullmatch(r"//([\w.-]+)(/[^?@]*)?", rest):
            return S3Checkpointer(found[1], unquote(found[2] or ""))
        case "s3":
            raise ConfigurationError(
                "an S3 URL is s3://bucket/prefix. The endpoint and the credentials come from the AWS_* variables."
            )
    raise ConfigurationError(
        "a checkpointer's URL must start with file: (for a folder, as in file:runs), redis://, postgresql:// or s3://"
    )
