"""The commands that upload and download files."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import as_typed, read_object
from wavegraph.cli.output import show_json
from wavegraph.exceptions import InvalidInput

if TYPE_CHECKING:
    from wavegraph.blobs.reading import BlobFile
    from wavegraph.client import Client

Files = Annotated[
    list[str] | None, typer.Option("--file", metavar="KEY=PATH", help="Upload it as this input key. May be repeated.")
]
Which = Annotated[str, typer.Argument(metavar="BLOB", help="Its id, or its JSON as JSON|@FILE|-.")]


@on_cluster
def upload(
    client: Client,
    path: Annotated[str, typer.Argument(metavar="PATH|-", help="A file, or stdin.")],
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: the file's own.")] = None,
    content_type: Annotated[str | None, typer.Option(metavar="TYPE", help="Default: guessed from the name.")] = None,
) -> None:
    """Store a file, and print its Blob as JSON."""
    stdin = iter(lambda: sys.stdin.buffer.read(2**20), b"")
    show_json(client.put(stdin if path == "-" else Path(path), name=name and as_typed(name), content_type=content_type))


@on_cluster
def download(
    client: Client,
    blob: Which,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="PATH", help="Default: stdout.")] = None,
) -> None:
    """Write a blob's bytes to a file or to stdout."""
    if output is None and sys.stdout.isatty():
        raise InvalidInput("a blob's bytes are not written to a terminal. Give --output, or redirect them.")
    with _open(client, blob) as source:
        if output is None:
            shutil.copyfileobj(source, sys.stdout.buffer)
        else:
            _save(source, output)


@on_cluster
def blob(client: Client, blob: Which) -> None:
    """Print a Blob as JSON, with the id of the encryption key that it needs."""
    with _open(client, blob) as file:
        show_json(file.blob.model_dump() | {"key_id": file.key_id})


def with_files(state: dict[str, Any], files: list[str] | None, put: Callable[[Path], object]) -> dict[str, Any]:
    """The input, with a blob for each `--file`."""
    paths: dict[str, Path] = {}
    for each in files or ():
        key, _, path = each.partition("=")
        if not key or not path:
            raise InvalidInput(f"--file takes KEY=PATH, not {each!r}")
        if (key := as_typed(key)) in state or key in paths:
            raise InvalidInput(f"the input key {key!r} is given twice")
        paths[key] = Path(path).expanduser()
    return state | {key: put(path) for key, path in paths.items()}


def _open(client: Client, blob: str) -> BlobFile:
    return client.open(read_object(blob, "the blob") if blob.startswith(("{", "@", "-")) else blob)


def _save(source: BlobFile, path: Path) -> None:
    """A download that fails halfway leaves no file, and spoils none that was there."""
    is_special = path.exists() and not path.is_file()  # such as /dev/null, which must not be replaced
    partial = path if is_special else path.with_name(f".{source.blob.id}.part")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(source, file)
        if not is_special:
            partial.replace(path)
    except OSError as error:
        raise InvalidInput(f"cannot write to {path}: {error.strerror}") from None
    finally:
        if not is_special:
            partial.unlink(missing_ok=True)
