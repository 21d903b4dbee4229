"""The arguments that several commands share."""

from __future__ import annotations

import getpass
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from wavegraph.exceptions import InvalidInput

Url = Annotated[str | None, typer.Option("--url", metavar="URL", help="Redis. Default: WAVEGRAPH_URL.")]
Prefix = Annotated[str | None, typer.Option("--prefix", metavar="TEXT", help="Of all keys. Default: WAVEGRAPH_PREFIX.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunInput = Annotated[
    str, typer.Option("--input", metavar="JSON|@FILE|-", help="A JSON object, a file that holds one, or stdin.")
]
NewId = Annotated[str | None, typer.Option("--id", metavar="ID", help="For the new run. Makes this safe to repeat.")]
Private = Annotated[str, typer.Option("--private", metavar="JSON|@FILE|-", help="The private keys, again.")]
PageSize = Annotated[int, typer.Option("--limit", metavar="N", help="The most to list.")]
EventTypes = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help="Only events of this type, as JSON. May be repeated.")
]
EventNodes = Annotated[
    list[str] | None, typer.Option("--node", metavar="NAME", help="Leave out other nodes' events. May be repeated.")
]
Cursor = Annotated[str | None, typer.Option("--cursor", metavar="CURSOR", help="From the page before.")]
WaitFlag = Annotated[bool, typer.Option("--wait", help="Follow the run, and print its result.")]


def _or_login_name(by: str | None) -> str | None:
    if by is not None:
        return as_typed(by)
    try:
        return as_typed(getpass.getuser())
    except (KeyError, OSError):  # A container's user may have no name.
        return None


By = Annotated[
    str | None,
    typer.Option("--by", metavar="NAME", callback=_or_login_name, help="For the record. Default: your login name."),
]
Reason = Annotated[
    str | None,
    typer.Option("--reason", metavar="TEXT", callback=lambda text: text and as_typed(text), help="For the record."),
]


def read_json(argument: str, what: str) -> Any:
    """The argument is JSON, `@FILE`, or `-` for stdin."""
    if argument == "-":
        return parse_json(sys.stdin.buffer.read(), f"{what} on stdin")
    if not argument.startswith("@"):
        hint = f" For a file, write @{argument}" if argument.endswith(".json") else ""
        return parse_json(as_typed(argument), what, hint)
    try:
        document = Path(argument[1:]).expanduser().read_bytes()
    except (OSError, RuntimeError) as error:
        raise InvalidInput(f"cannot read {what} from {argument[1:]}: {getattr(error, 'strerror', error)}") from None
    return parse_json(document, f"{what} in {argument[1:]}")


def as_typed(text: str) -> str:
    """Read as UTF-8 the bytes of an argument or a typed line that an ASCII locale could not decode."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def parse_json(document: str | bytes, what: str, hint: str = "") -> Any:
    """Given bytes, `json` reads UTF-8, UTF-16 and UTF-32, with or without a byte-order mark."""
    try:
        return json.loads(document, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what} is not UTF-8 (see byte {error.start}). Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} is not JSON: {error}.{hint}") from None


def read_object(argument: str, what: str) -> dict[str, Any]:
    value = read_json(argument, what)
    if not isinstance(value, dict):
        raise InvalidInput(f'{what} must be a JSON object, such as {{"topic": "tides"}}, not {type(value).__name__}')
    return value


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
