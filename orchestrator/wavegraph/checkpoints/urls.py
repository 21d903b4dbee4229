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
    """Make the checkpointer for a URL, which no error quotes. It connects on first use; close it, or use `with`."""
    scheme, _, rest = url.strip().partition(":")
    match scheme:
        case "file" if found := re.fullmatch(r"(?://(?:localhost)?(?=/)|(?!//))(.+)", rest):
            return FileCheckpointer(unquote(found[1]))
        case "file":
            raise ConfigurationError("a folder's URL is file:relative/path or file:///absolute/path")
        case "postgresql" | "postgres" if rest.startswith("//"):
            return PostgresCheckpointer(url.strip())
        case "s3" if found := re.fullmatch(r"//([\w.-]+)(/[^?@]*)?", rest):
            return S3Checkpointer(found[1], unquote(found[2] or ""))
        case "s3":
            raise ConfigurationError(
                "an S3 URL is s3://bucket/prefix. The endpoint and the credentials come from the AWS_* variables."
            )
    from wavegraph.store.url import SCHEMES  # which imports redis

    if scheme in SCHEMES:
        return RedisCheckpointer(url)
    raise ConfigurationError(
        "a checkpointer's URL must start with file: (for a folder, as in file:runs), redis://, postgresql:// or s3://"
    )
