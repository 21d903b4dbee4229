"""The commands that list open questions and answer them."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.options import AsJson, Cursor, PageSize, Prefix, RunId, Url, Wait, connect, read_json
from wavegraph.cli.output import clock, say, say_more, show_json, show_table
from wavegraph.cli.runs import acknowledge
from wavegraph.exceptions import InterruptAlreadyResolved, InvalidInput

if TYPE_CHECKING:
    from wavegraph.client import Run
    from wavegraph.model.interrupts import Interrupt

_LONGEST_QUESTION = 100


def questions(
    limit: PageSize = 50, cursor: Cursor = None, as_json: AsJson = False, url: Url = None, prefix: Prefix = None
) -> None:
    """List the open questions of all runs, oldest first."""
    from wavegraph.model.text import storable

    page = connect(url, prefix).interrupts(limit=limit, cursor=cursor)
    if as_json:
        show_json({"questions": page, "cursor": page.cursor})
        return
    rows = [
        (each.run_id, each.id, _asker(each), clock(each.expires), storable(each.question, _LONGEST_QUESTION))
        for each in page
    ]
    show_table(("RUN", "QUESTION", "NODE", "EXPIRES", "ASKS"), rows)
    say_more(page.cursor)


def answer(
    run_id: RunId,
    value: Annotated[
        str | None, typer.Argument(metavar="[VALUE|@FILE|-]", help="Text or JSON. Without it, a terminal prompts.")
    ] = None,
    question: Annotated[str | None, typer.Option(metavar="ID", help="Needed if several are open.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers, for the record.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Answer a run's question."""
    from wavegraph.cli.prompts import interpret
    from wavegraph.model.text import listing

    run = connect(url, prefix).get(run_id)
    seen, wanted = run.summary().seq, [each for each in run.interrupts() if question in (None, each.id)]
    if question is not None and not wanted:
        run.answer(question, None, by)  # it is not open, and the refusal says why
    if not wanted:
        raise InterruptAlreadyResolved(f"run {run_id!r} is {run.status()}, and has no open question")
    if value is None and not sys.stdin.isatty():
        raise InvalidInput("there is no terminal to prompt on. Give the answer after the run's id, or - for stdin.")
    if value is None:
        for each in wanted:
            _prompt(run, each, by)
    elif wanted[1:]:
        ids = listing(each.id for each in wanted)
        raise InvalidInput(f"run {run_id!r} has {len(wanted):,} open questions. Choose one with --question: {ids}.")
    else:
        is_file = value == "-" or value.startswith("@")
        run.answer(wanted[0].id, read_json(value, "the answer") if is_file else interpret(value, wanted[0].schema), by)
    acknowledge(run, wait, as_json, after=seen)


def _prompt(run: Run, interrupt: Interrupt, by: str | None) -> None:
    from wavegraph.cli.prompts import prompt
    from wavegraph.model.submission import check_id
    from wavegraph.model.values import dumps

    if by:
        check_id(by, "--by")  # now, or every answer would be refused for it
    say(f"\n{_asker(interrupt)} asks: {interrupt.question}")
    if interrupt.metadata is not None:
        say(f"  {dumps(interrupt.metadata)}")
    while True:
        try:
            return run.answer(interrupt.id, prompt(interrupt.schema), by)
        except InvalidInput as error:
            say(f"  {error}")


def _asker(interrupt: Interrupt) -> str:
    return "/".join([*interrupt.scope, interrupt.node]) + ("" if interrupt.item is None else f"[{interrupt.item}]")
