"""`Blob`: what state holds in place of a file."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

ID_PREFIX = "blob_"
ID_PATTERN = f"{ID_PREFIX}[0-9a-f]{{32}}"
ANY_BYTES = "application/octet-stream"

USE_A_BLOB = "Store a file or a large value with ctx.put or client.put, and pass the Blob"
"""The end of the refusal of bytes, or of a value that is too large."""


def _mark(schema: dict[str, Any]) -> None:
    """Have forms offer a file. The docstring is left out, because a graph's version depends on its state's schema."""
    schema.pop("description", None)
    schema["x-blob"] = True


class Blob(BaseModel):
    """A file in the blob store. Its JSON form, which plain state holds, will do wherever a `Blob` does."""

    model_config = ConfigDict(frozen=True, defer_build=True, json_schema_extra=_mark)

    id: str = Field(pattern=f"^{ID_PATTERN}$")
    size: int = Field(ge=0)
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    """Equal for equal bytes. It is the SHA-256 of the SHA-256 of each block, so that each can be checked by itself."""
    name: str | None = None
    content_type: str = ANY_BYTES
