"""The list of commands, and the exit codes of errors. Each command imports what it needs when it runs."""

from __future__ import annotations

import io
import sys
import warnings
from itertools import chain
from typing import Any

import typer
from typer.core import TyperGroup
from typer.main import get_command_name

from wavegraph.cli import (
    audit,
    blobs,
    bulk,
    cache,
    demo,
    diagnostics,
    finding,
    history,
    keys,
    local,
    migration,
    pauses,
    plans,
    processes,
    questions,
    runs,
    schedules,
    series,
    server,
    signals,
    streams,
)
from wavegraph.cli.connection import Command
from wavegraph.cli.output import Exit, say
from wavegraph.exceptions import ArchiveUnavailable, RedisUnavailable, ResultTimeout, StateCollision, WavegraphError

_COMMANDS: dict[str, list[Command]] = {
    "On this machine": [demo.demo, local.run, local.dev, plans.plan],
    "Run a cluster": [processes.coordinator, processes.worker, processes.health, server.serve, keys.keygen, keys.keys],
    "Act on runs": [
        runs.submit,
        runs.runs,
        finding.count,
        finding.failures,
        runs.status,
        runs.children,
        runs.watch,
        streams.follow,
        runs.retry,
        runs.cancel,
        questions.questions,
        questions.answer,
        signals.signal,
        streams.token,
        history.fork,
        history.export,
        runs.delete,
        series.series,
        migration.migrate,
    ],
    "Files": [blobs.upload, blobs.download, blobs.blob],
    "Schedules": [schedules.schedules, schedules.schedule, schedules.trigger, schedules.backfill],
    "Act on many runs": [bulk.retry_all, bulk.cancel_all, bulk.delete_all, bulk.bulk],
    "Act on graphs": [pauses.pause, pauses.resume, pauses.paused, cache.clear_cache],
    "Look inside": [
        diagnostics.overview,
        diagnostics.explain,
        history.history,
        audit.audit,
        diagnostics.workers,
        diagnostics.doctor,
    ],
}
_EXITS = {
    StateCollision: Exit.NOT_DONE,
    RedisUnavailable: Exit.NO_REDIS,
    ArchiveUnavailable: Exit.NO_REDIS,
    ResultTimeout: Exit.TIMEOUT,
}


class _Sections(TyperGroup):
    """Lists the commands under several headings, which typer does only with rich."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, commands in _COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(get_command_name(each.__name__).ljust(width), each.__doc__ or "") for each in commands]
                )


app = typer.Typer(
    cls=_Sections,
    help="Durable graph execution on Celery and Redis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich takes longer than all the rest of `--help`
    context_settings={"max_content_width": 120},
)
for command in chain.from_iterable(_COMMANDS.values()):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr, what the locale cannot encode is written as an escape
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        app(prog_name="wavegraph")
    except WavegraphError as error:
        say(f"error: {error}")
        sys.exit(_EXITS.get(type(error), Exit.BAD_INPUT))
