"""The routes of runs."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from wavegraph.client import AsyncRun, Explanation, GraphInfo, RunSummary, WaveSummary
from wavegraph.exceptions import DamagedRecord, ResultTimeout
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import ENDED, Status, Usage
from wavegraph.web.guard import root_of
from wavegraph.web.problems import Refusal
from wavegraph.web.shapes import (
    LARGEST_COUNT,
    Answer,
    Cursor,
    Fork,
    Limit,
    Listing,
    Retry,
    Run,
    Segment,
    Submission,
    TheClient,
)
from wavegraph.web.streams import EventStream

router = APIRouter(prefix="/runs", tags=["runs"])


async def _run(client: TheClient, id: Segment) -> AsyncRun:
    return await client.get(id)


TheRun = Annotated[AsyncRun, Depends(_run)]
Count = Annotated[int, Query(ge=0, le=LARGEST_COUNT)]
Key = Annotated[str | None, Header(alias="Idempotency-Key", pattern="^[ -~]+$", description="Becomes the run's id.")]


@router.post("", status_code=201)
async def submit(client: TheClient, body: Submission, request: Request, response: Response, key: Key = None) -> Run:
    """Start a run. A repeat with the same key returns the same run."""
    run_id = _chosen_id(body.id, key)
    run = await client.submit(body.graph, body.input, run_id=run_id, deadline=body.deadline, priority=body.priority)
    return await _created(run, request, response)


@router.get("")
async def list_runs(
    client: TheClient, graph: str | None = None, status: Status | None = None, limit: Limit = 50, cursor: Cursor = None
) -> Listing[RunSummary]:
    """Newest first."""
    page = await client.runs(graph, status, limit=limit, cursor=cursor)
    return Listing(items=page, cursor=page.cursor)


@router.get("/{id}")
async def get_run(run: TheRun, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Run:
    """Waits up to `wait` seconds for the run to end or pause, and then answers with it as it is."""
    return await _view(run, wait)


@router.get(
    "/{id}/events",
    response_class=EventStream,
    responses={200: {"description": "Each event's id is its `seq`."}, 204: {"description": "No event will follow."}},
    status_code=200,
)
async def stream_events(
    run: TheRun,
    request: Request,
    after: Count = 0,
    last: Annotated[int | None, Header(alias="Last-Event-ID", ge=0, le=LARGEST_COUNT)] = None,
) -> Response:
    """The events after `Last-Event-ID`, or else after `after`, until the run ends. A pause is not the end."""
    after = after if last is None else last
    summary = await run.summary()
    if summary.status in ENDED and summary.seq <= after:
        return Response(status_code=204)
    return EventStream(request.app.state.streams.of(run, after))


@router.post("/{id}/cancel", status_code=202)
async def cancel(run: TheRun) -> Run:
    """Ask for the run to stop. One that has ended stays as it is."""
    await run.cancel()
    return await _view(run)


@router.post("/{id}/retry", status_code=202)
async def retry(run: TheRun, body: Retry | None = None) -> Run:
    """Give an ended run's failed nodes another turn."""
    body = body or Retry()
    await run.retry(body.nodes, fresh=body.fresh, private=body.private)
    return await _view(run)


@router.post("/{id}/fork", status_code=201)
async def fork(run: TheRun, body: Fork, request: Request, response: Response, key: Key = None) -> Run:
    """Start a new run from the state after a wave."""
    forked = await run.fork(body.wave, body.patch, body.private, run_id=_chosen_id(body.id, key))
    return await _created(forked, request, response)


@router.get("/{id}/explain")
async def explain(run: TheRun) -> Explanation:
    """What the run is waiting for, or what went wrong, and what to do."""
    return await run.explain()


@router.get("/{id}/history")
async def history(run: TheRun, after: Count = 0, limit: Limit = 1_000) -> Listing[WaveSummary]:
    """The waves whose number is above `after`, with what each changed. The cursor is the next `after`."""
    waves = await run.history(after, limit + 1)
    return Listing(items=waves[:limit], cursor=str(after + limit) if waves[limit:] else None)


@router.get("/{id}/state")
async def get_state(run: TheRun, wave: Annotated[int | None, Query(ge=0)] = None) -> dict[str, Any]:
    """The state after that wave. Wave 0 gives the input, and none the latest."""
    return await run.state(wave)


@router.get("/{id}/graph")
async def get_run_graph(run: TheRun) -> GraphInfo:
    """The version of its graph that the run is on."""
    return await run.describe()


@router.get("/{id}/usage")
async def get_usage(run: TheRun) -> dict[str, Usage]:
    """What its agents have spent so far, by node."""
    return await run.usage()


@router.get("/{id}/questions")
async def list_run_questions(run: TheRun) -> Listing[Interrupt]:
    """Those that are open."""
    return Listing(items=await run.interrupts())


@router.post("/{id}/questions/{question}/answer", status_code=204)
async def answer(run: TheRun, question: Segment, body: Answer) -> None:
    """Only the first answer is accepted."""
    await run.answer(question, body.value, body.by)


def _chosen_id(run_id: str | None, key: str | None) -> str | None:
    if run_id and key and run_id != key:
        raise Refusal(422, "invalid_input", "id and Idempotency-Key both name the run. Give one of them.", "id")
    return run_id or key


async def _created(run: AsyncRun, request: Request, response: Response) -> Run:
    response.headers["location"] = f"{root_of(request)}/v1/runs/{quote(run.id, safe='')}"
    return await _view(run)


async def _view(run: AsyncRun, wait: float = 0) -> Run:
    """The result is read between two summaries, and counts only if they agree."""
    summary = await run.summary()
    while wait or summary.status != "running":
        before, result = summary, None
        with suppress(ResultTimeout, DamagedRecord):  # `explain` says what the damage is
            result = await run.result(wait)
        summary, wait = await run.summary(), 0
        if summary == before:
            return Run(**vars(summary), result=None if summary.status == "running" else result)
    return Run(**vars(summary), result=None)
