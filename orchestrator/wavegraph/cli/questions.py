"""The commands that list open questions and answer them."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster, on_run
from wavegraph.cli.filters import read_labels
from wavegraph.cli.options import AsJson, By, Cursor, PageSize, Reason, WaitFlag, read_json
from wavegraph.cli.output import clock, say, say_more, show_json, show_table
from wavegraph.cli.results import acknowledged
from wavegraph.exceptions import InterruptAlreadyResolved, InvalidInput
from wavegraph.model.text import full_name, listing, storable

if TYPE_CHECKING:
    from wavegraph.client import Client, Run
    from wavegraph.model.interrupts import Interrupt

_LONGEST_QUESTION = 100


@on_cluster
def questions(
    client: Client,
    graph: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this graph's runs.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only of runs with this label.")] = None,
    limit: PageSize = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List the open questions of all runs, oldest first."""
    page = client.interrupts(limit=limit, cursor=cursor, graph=graph, labels=read_labels(label))
    if as_json:
        show_json({"questions": page, "cursor": page.cursor})
        return
    rows = [
        (each.run_id, each.id, _asker(each), clock(each.expires), storable(each.question, _LONGEST_QUESTION))
        for each in page
    ]
    show_table(("RUN", "QUESTION", "NODE", "EXPIRES", "ASKS"), rows)
    say_more(page.cursor)


@on_run
def answer(
    run: Run,
    value: Annotated[
        str | None, typer.Argument(metavar="[VALUE|@FILE|-]", help="Text or JSON. Without it, a terminal prompts.")
    ] = None,
    question: Annotated[str | None, typer.Option(metavar="ID", help="Needed if several are open.")] = None,
    by: By = None,
    reason: Reason = None,
    wait: WaitFlag = False,
    as_json: AsJson = False,
) -> None:
    """Answer a run's question."""
    with acknowledged(run, wait, as_json):
        wanted = _open_questions(run, question)
        if value is not None:
            _answer_with(run, wanted, value, by, reason)
        elif sys.stdin.isatty():
            for each in wanted:
                _prompt(run, each, by, reason)
        else:
            raise InvalidInput("there is no terminal to prompt on. Give the answer after the run's id, or - for stdin.")


def _open_questions(run: Run, only: str | None) -> list[Interrupt]:
    if wanted := [each for each in run.interrupts() if only in (None, each.id)]:
        return wanted
    if only is not None:
        run.answer(only, None)  # Raises, and says whether the question is unknown or closed.
    raise InterruptAlreadyResolved(f"run {run.id!r} is {run.status()}, and has no open question")


def _answer_with(run: Run, wanted: list[Interrupt], text: str, by: str | None, reason: str | None) -> None:
    from wavegraph.cli.prompts import interpret

    if wanted[1:]:
        ids = listing(each.id for each in wanted)
        raise InvalidInput(f"run {run.id!r} has {len(wanted):,} open questions. Choose one with --question: {ids}.")
    is_file = text == "-" or text.startswith("@")
    value = read_json(text, "the answer") if is_file else interpret(text, wanted[0].schema)
    run.answer(wanted[0].id, value, by, reason=reason)


def _prompt(run: Run, interrupt: Interrupt, by: str | None, reason: str | None) -> None:
    from wavegraph.cli.prompts import prompt
    from wavegraph.values.encoding import dumps
    from wavegraph.values.requester import requester_of

    requester_of(by, reason)  # Check them first, or the loop below would prompt for ever.
    say(f"\n{_asker(interrupt)} asks: {interrupt.question}")
    if interrupt.metadata is not None:
        say(f"  {dumps(interrupt.metadata)}")
    while True:
        try:
            return run.answer(interrupt.id, prompt(interrupt.schema), by, reason=reason)
        except InvalidInput as error:
            say(f"  {error}")


def _asker(interrupt: Interrupt) -> str:
    return full_name(interrupt.scope, interrupt.node, interrupt.item)
