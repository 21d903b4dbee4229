"""The commands that show a run's history, fork it and export it."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_run
from wavegraph.cli.options import AsJson, By, NewId, Private, Reason, WaitFlag, read_object
from wavegraph.cli.output import say, show, show_json, show_table
from wavegraph.cli.results import acknowledge
from wavegraph.cli.series import IfBusy, InSeries
from wavegraph.exceptions import CheckpointError, InvalidInput
from wavegraph.model.text import storable

if TYPE_CHECKING:
    from wavegraph.client import Run
    from wavegraph.model.state import State

_NAMES_SHOWN = 4
_LONGEST_VALUE = 40


@on_run
def history(
    run: Run,
    wave: Annotated[
        int | None, typer.Option(metavar="N", help="Print the state after this wave. 0: the input.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's waves, with what each changed."""
    if wave is not None:
        show_json(run.state(wave))
        return
    if as_json:
        show_json({"waves": run.history(), "lineage": run.lineage()})
        return
    rows = []
    for each in run.history():
        took = "open" if each.ended is None else f"{(each.ended - each.started).total_seconds() * 1000:,.0f} ms"
        nodes = [f"{node} (failed)" if node in each.errors else node for node in each.nodes]
        rows.append((each.number, took, _few(nodes), _assignments(each.changes)))
    show_table(("WAVE", "TOOK", "NODES", "CHANGED"), rows)
    for made in run.lineage():
        show(f"Forked from {made.source!r} after wave {made.wave}, with {_assignments(made.patch) or 'no change'}.")


@on_run
def fork(
    run: Run,
    wave: Annotated[int, typer.Argument(metavar="WAVE", help="The last wave to keep. 0 starts from the input.")],
    patch: Annotated[str, typer.Option(metavar="JSON|@FILE|-", help="Keys to set in the state.")] = "{}",
    private: Private = "{}",
    new_id: NewId = None,
    series: InSeries = None,
    if_busy: IfBusy = "queue",
    by: By = None,
    reason: Reason = None,
    wait: WaitFlag = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run from the state after a wave, and print its id. The old run is left alone."""
    changes, secrets = read_object(patch, "--patch"), read_object(private, "--private")
    forked = run.fork(wave, changes, secrets, run_id=new_id, series=series, if_busy=if_busy, by=by, reason=reason)
    acknowledge(forked, wait, as_json)


@on_run
def export(
    run: Run,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: RUN.json, here. - prints it.")] = None,
    to: Annotated[str | None, typer.Option(metavar="URL", help="A checkpointer, instead of a file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a checkpoint that is there.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a checkpoint from which a run goes on in one process. The run itself is left alone."""
    from wavegraph.checkpoints import checkpointer_at
    from wavegraph.checkpoints.base import stored_name
    from wavegraph.checkpoints.encrypted import encrypted
    from wavegraph.checkpoints.files import SingleFile

    if file and to is not None:
        raise InvalidInput("give a file or --to, not both")
    text = run.export()
    if file == Path("-"):
        show(text)
        return
    path = None if to is not None else file or Path(f"{stored_name(run.id)}.json")
    with nullcontext(SingleFile(path)) if path else checkpointer_at(to or "") as checkpointer:
        there = checkpointer.load(run.id)
        if there and not force:
            raise CheckpointError(f"{path or f'the thread {run.id!r}'} exists already. Add --force to replace it.")
        checkpointer.save(run.id, encrypted(text, "" if path else run.id), there.revision if there else None)
    if as_json:
        show_json({"id": run.id, "file": path})
    elif path:
        show(str(path))
        say(f"Go on from it with graph.run(checkpoint={str(path)!r})")
    else:
        say(f"Go on from it with Runner.arun_graph_from_checkpoint(URL, {run.id!r})")


def _assignments(values: State) -> str:
    from wavegraph.values.encoding import dumps

    return _few([f"{key}={storable(dumps(value), _LONGEST_VALUE)}" for key, value in values.items()])


def _few(words: list[str]) -> str:
    rest = len(words) - _NAMES_SHOWN
    return ", ".join(words[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
