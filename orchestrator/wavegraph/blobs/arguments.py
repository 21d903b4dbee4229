"""Checks what is to be put or opened."""

from __future__ import annotations

import mimetypes
import os
import re
from collections.abc import AsyncIterable, Generator, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

from pydantic import ValidationError

from wavegraph.blobs.writing import check_size
from wavegraph.exceptions import InvalidInput
from wavegraph.model.blobs import ANY_BYTES, Blob
from wavegraph.model.text import first_problem, is_unicode, storable
from wavegraph.values.blobs import ID

Content: TypeAlias = (
    bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
)
"""Bytes, a path, a binary file, or chunks of bytes. Only an async put takes async chunks."""

Reference: TypeAlias = Blob | Mapping[str, Any] | str
"""A `Blob`, its JSON form, or its id."""

CHUNK_BYTES = 2**20

_LONGEST_LABEL = 255
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)


def check_reference(blob: object) -> Blob | str:
    """Only an id of our own form gets past this, so no path can be made up."""
    if isinstance(blob, str) and ID.fullmatch(blob):
        return blob
    if not isinstance(blob, Blob | Mapping):
        raise InvalidInput(f"a blob must be a Blob, its JSON form or its id, not {storable(repr(blob), 80)}")
    try:
        return Blob.model_validate(dict(blob))  # A `Blob` may have been made without its validators.
    except ValidationError as error:
        raise InvalidInput(f"that is no Blob: {first_problem(error)}") from None


def check_labels(content: object, name: object, content_type: object) -> tuple[str | None, str]:
    """A blob's name and media type. By default a path or a file gives the name, and the name gives the type."""
    if name is None:
        source = content if isinstance(content, str | os.PathLike) else getattr(content, "name", None)
        if isinstance(source, str | os.PathLike):
            name = PurePath(source).name.encode(errors="replace").decode()[-_LONGEST_LABEL:] or None
    elif not (isinstance(name, str) and 0 < len(name) <= _LONGEST_LABEL and is_unicode(name)):
        raise InvalidInput(f"a blob's name must be a string of 1 to {_LONGEST_LABEL} characters")
    assert name is None or isinstance(name, str)
    if content_type is None:
        guessed, compression = mimetypes.guess_type(f"/{name}")
        return name, guessed if guessed and not compression else ANY_BYTES
    if not (
        isinstance(content_type, str) and len(content_type) <= _LONGEST_LABEL and _MEDIA_TYPE.fullmatch(content_type)
    ):
        raise InvalidInput(f"content_type must be like 'application/pdf', not {storable(repr(content_type), 80)}")
    return name, content_type


def chunks_of(content: object) -> Generator[memoryview, None, None]:
    """The content in pieces of at most `CHUNK_BYTES`. A file is read from where it stands, and is left open."""
    if isinstance(content, str | os.PathLike):
        with _opened(content) as file:
            check_size(os.fstat(file.fileno()).st_size)
            yield from chunks_of(file)
        return
    pieces: Iterable[object]
    if isinstance(content, bytes | bytearray | memoryview):
        pieces = [content]
    elif hasattr(content, "read"):
        pieces = _rest_of(content)
    elif isinstance(content, Iterable) and not isinstance(content, Mapping):
        pieces = content
    else:
        raise _not_bytes(content)
    for piece in pieces:
        if not isinstance(piece, bytes | bytearray | memoryview):
            raise _not_bytes(piece)
        view = memoryview(piece)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        yield from (view[start : start + CHUNK_BYTES] for start in range(0, len(view), CHUNK_BYTES))


def _rest_of(file: Any) -> Generator[object, None, None]:
    """Refuses a buffer that has just been written, which would be stored as an empty blob."""
    if (first := file.read(CHUNK_BYTES)) != b"":
        yield first
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
    elif hasattr(file, "seekable") and file.seekable() and file.tell():
        raise InvalidInput("the file stands at its end, so its blob would be empty. Call seek(0) on it first.")


def _opened(path: str | os.PathLike[str]) -> IO[bytes]:
    try:
        return Path(path).open("rb")
    except (OSError, ValueError) as error:
        hint = " A str is taken as a path. To store a text, encode it." if isinstance(path, str) else ""
        cause = getattr(error, "strerror", None) or "it is no path"
        raise InvalidInput(f"cannot read the file {storable(str(path), 200)!r}: {cause}.{hint}") from None


def _not_bytes(found: object) -> InvalidInput:
    return InvalidInput(
        f"a blob is made of bytes, a path, a binary file or chunks of bytes, and this has a {type(found).__name__}"
    )
