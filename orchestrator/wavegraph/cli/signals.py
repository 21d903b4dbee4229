"""The command that sends a signal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, By, Reason, WaitFlag, read_json
from wavegraph.cli.results import acknowledged
from wavegraph.exceptions import InvalidInput

if TYPE_CHECKING:
    from wavegraph.client import Client


@on_cluster
def signal(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[str, typer.Argument(metavar="[JSON|@FILE|-]", help="Its value.")] = "null",
    run_id: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Send it to this run.")] = None,
    match: Annotated[str | None, typer.Option(metavar="KEY", help="Send it to the run that waits for this.")] = None,
    signal_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Makes this safe to repeat.")] = None,
    keep: Annotated[float | None, typer.Option(metavar="SECONDS", help="With --match. Default: a day.")] = None,
    by: By = None,
    reason: Reason = None,
    wait: WaitFlag = False,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a run, or to whichever run waits for a key."""
    from wavegraph.model.signals import KEEP_SECONDS

    given = read_json(value, "the value")
    if run_id is not None and match is None:
        if keep is not None:
            raise InvalidInput("--keep needs --match. A run keeps its own signals until it receives them.")
        run = client.get(run_id)
        with acknowledged(run, wait, as_json):
            run.signal(name, given, id=signal_id, by=by, reason=reason)
    elif match is not None and run_id is None:
        if wait or as_json:
            raise InvalidInput("--wait and --json need --run, because no run may be waiting for the key yet")
        keep = KEEP_SECONDS if keep is None else keep
        client.signal(name, given, match=match, id=signal_id, keep=keep, by=by, reason=reason)
    else:
        raise InvalidInput("give either --run or --match")
