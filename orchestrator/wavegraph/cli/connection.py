"""Decorators that pass a command its `Client` or `Run`, and add the arguments that identify it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, TypeAlias

import typer

import wavegraph  # It loads `Client` on first use, which keeps `--help` quick.
from wavegraph.cli.options import Prefix, Url

if TYPE_CHECKING:
    from wavegraph.client import Client, Run

Command: TypeAlias = Callable[..., None]

_RUN = Parameter(
    "run_id", Parameter.KEYWORD_ONLY, annotation=Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
)
WHERE = [
    Parameter("url", Parameter.KEYWORD_ONLY, annotation=Url, default=None),
    Parameter("prefix", Parameter.KEYWORD_ONLY, annotation=Prefix, default=None),
]


def on_cluster(command: Callable[Concatenate[Client, ...], None]) -> Command:
    """`--url` and `--prefix` take the place of its first parameter."""

    @wraps(command)
    def call(url: str | None, prefix: str | None, **own: Any) -> None:
        command(wavegraph.Client(url, prefix=prefix), **own)

    return declared(call, [*own_parameters(command), *WHERE])


def on_run(command: Callable[Concatenate[Run, ...], None]) -> Command:
    """`RUN`, `--url` and `--prefix` take the place of its first parameter."""

    @wraps(command)
    def call(run_id: str, url: str | None, prefix: str | None, **own: Any) -> None:
        command(wavegraph.Client(url, prefix=prefix).get(run_id), **own)

    return declared(call, [_RUN, *own_parameters(command), *WHERE])


def own_parameters(command: Command) -> list[Parameter]:
    not_imported_yet = {"Client": object, "Run": object}
    _, *own = signature(command, eval_str=True, locals=not_imported_yet).parameters.values()
    return [each.replace(kind=Parameter.KEYWORD_ONLY) for each in own]


def declared(call: Command, parameters: list[Parameter]) -> Command:
    """Set the signature and the annotations of `call`, because typer reads both."""
    call.__dict__["__signature__"] = Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
