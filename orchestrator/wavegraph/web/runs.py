"""The routes of runs."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from wavegraph.client import AsyncRun, Explanation, ForkSummary, GraphInfo, RunSummary, WaveSummary
from wavegraph.client.arguments import LONGEST_PAGE, PAGE_SIZE
from wavegraph.client.asynchronous import uid_of
from wavegraph.client.event_filter import EventFilter, check_nodes
from wavegraph.client.feeds import RunFeed, is_exhausted
from wavegraph.client.run import RESULT_ERRORS
from wavegraph.exceptions import ResultTimeout, RunConflict
from wavegraph.model.rows import Usage
from wavegraph.values.submission import check_if_busy, check_refresh, start_time
from wavegraph.web.encoding import Json
from wavegraph.web.guard import root_of
from wavegraph.web.problems import Refusal, documented, errors_in
from wavegraph.web.questions import QuestionListing, QuestionView, check_unchanged
from wavegraph.web.rules import TheCaller, TheRun, caller_of, of_body, of_run, requires
from wavegraph.web.schemas import (
    Answer,
    Cancel,
    Count,
    Cursor,
    Fork,
    Id,
    Key,
    LastEvent,
    Limit,
    Listing,
    Nodes,
    Reason,
    Retry,
    RunView,
    Segment,
    Submission,
    Types,
)
from wavegraph.web.services import TheServices
from wavegraph.web.streams import STREAMING, EventStream

router = APIRouter(prefix="/runs", tags=["runs"], responses=documented(404, 503))


@router.post("", status_code=201, response_model=RunView, responses=documented(409, 413))
@requires("submit", of_body)
async def submit_run(services: TheServices, body: Submission, request: Request, key: Key = None) -> Json:
    """Start a run. A repeat with the same key returns the same run."""
    run_id = _chosen_id(body.id, key)
    with errors_in("if_busy"):
        check_if_busy(body.if_busy, body.series)
    if body.refresh:
        with errors_in("refresh"):
            check_refresh(await asyncio.to_thread(services.cluster.catalog.current, body.graph), body.refresh)
    with errors_in("input"):
        run = await services.client.submit(
            body.graph,
            body.input,
            run_id=run_id,
            deadline=body.deadline,
            priority=body.priority,
            labels=body.labels,
            series=body.series,
            if_busy=body.if_busy,
            start_at=body.start_at,
            refresh=body.refresh,
        )
    if run_id:  # the client has compared the graph and the input
        first = await asyncio.to_thread(services.cluster.run_row, run_id)
        if (first.deadline, first.priority) != (body.deadline, body.priority):
            raise RunConflict(f"the id {run_id!r} belongs to a run with another deadline or priority")
        if first.start_at != start_time(body.start_at):
            raise RunConflict(f"the id {run_id!r} belongs to a run with another start_at")
        if body.labels and not body.labels.items() <= (await run.summary()).labels.items():
            raise RunConflict(f"the id {run_id!r} belongs to a run with other labels")
    return await _created(run, request)


@router.get("/{id}", response_model=RunView)
@requires("read", of_run)
async def get_run(services: TheServices, run: TheRun, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Json:
    """Waits up to `wait` seconds for the run to end or pause, and then answers with it as it is."""
    if wait:
        async with services.shutdown.interruptible():
            await _outcome(run, wait)
    return Json(await _view(run))


@router.delete("/{id}", status_code=204, responses=documented(409))
@requires("operate", of_run)
async def delete_run(run: TheRun, force: bool = False, by: Id | None = None, reason: Reason | None = None) -> None:
    """Remove an ended run, and free its id. `force` also stops and removes one that has not ended."""
    await run.delete(force=force, by=by, reason=reason)


@router.get("/{id}/events", **STREAMING)
@requires("read", of_run)
async def stream_events(
    services: TheServices,
    run: TheRun,
    after: Count = 0,
    last: LastEvent = None,
    types: Types = None,
    nodes: Nodes = None,
) -> Response:
    """The events after `Last-Event-ID`, or else after `after`, until the run ends. A pause is not the end."""
    after, summary = after if last is None else last, await run.summary()
    with errors_in("type"):
        wanted = EventFilter.of(types, nodes)
    if nodes:
        with errors_in("node"):
            await asyncio.to_thread(check_nodes, services.cluster.catalog, summary.graph, nodes)
    if is_exhausted(summary, after):
        return Response(status_code=204)
    feed = RunFeed(services.streams.database, uid_of(run), after, wanted.select)
    return EventStream(services.streams.of(feed), services.shutdown)


@router.post("/{id}/cancel", status_code=202, response_model=RunView)
@requires("operate", of_run)
async def cancel_run(run: TheRun, body: Cancel | None = None) -> Json:
    """Ask for the run to stop. One that has ended stays as it is."""
    body = body or Cancel()
    await run.cancel(undo=body.undo, by=body.by, reason=body.reason)
    return Json(await _view(run), 202)


@router.post("/{id}/retry", status_code=202, response_model=RunView, responses=documented(409))
@requires("operate", of_run)
async def retry_run(run: TheRun, body: Retry | None = None) -> Json:
    """Give an ended run's failed nodes another turn."""
    body = body or Retry()
    await run.retry(body.nodes, fresh=body.fresh, private=body.private, by=body.by, reason=body.reason)
    return Json(await _view(run), 202)


@router.post("/{id}/fork", status_code=201, response_model=RunView, responses=documented(409))
@requires("operate", of_run)
async def fork_run(run: TheRun, body: Fork, request: Request, key: Key = None) -> Json:
    """Start a new run from the state after a wave."""
    with errors_in("wave"):
        await run.state(body.wave)
    with errors_in("if_busy"):
        check_if_busy(body.if_busy, body.series)
    with errors_in("patch"):
        forked = await run.fork(
            body.wave,
            body.patch,
            body.private,
            run_id=_chosen_id(body.id, key),
            series=body.series,
            if_busy=body.if_busy,
            by=body.by,
            reason=body.reason,
        )
    return await _created(forked, request)


@router.get("/{id}/explain")
@requires("read", of_run)
async def explain_run(run: TheRun) -> Explanation:
    """What the run is waiting for, or what went wrong, and what to do."""
    return await run.explain()


@router.get("/{id}/children")
@requires("read", of_run)
async def list_children(
    run: TheRun, caller: TheCaller, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Listing[RunSummary]:
    """The runs that it has called or spawned, newest first."""
    page = await run.children(limit=limit, cursor=cursor)
    return Listing(items=[each for each in page if caller.may("read", each.graph)], cursor=page.cursor)


@router.get("/{id}/history", response_model=Listing[WaveSummary])
@requires("read", of_run)
async def get_history(run: TheRun, after: Count = 0, limit: Limit = LONGEST_PAGE) -> Json:
    """The waves whose number is above `after`, with what each changed. The cursor is the next `after`."""
    waves = await run.history(after=after, limit=limit + 1)
    return Json(Listing(items=waves[:limit], cursor=str(after + limit) if waves[limit:] else None))


@router.get("/{id}/lineage", response_model=Listing[ForkSummary])
@requires("read", of_run)
async def get_lineage(run: TheRun) -> Json:
    """The forks that its state descends from, oldest first, each with its patch."""
    return Json(Listing(items=await run.lineage()))


@router.get("/{id}/state", response_model=dict[str, Any], responses=documented(409))
@requires("read", of_run)
async def get_state(run: TheRun, wave: Annotated[int | None, Query(ge=0)] = None) -> Json:
    """The state after that wave. Wave 0 gives the input, and none the latest."""
    with errors_in("wave"):
        return Json(await run.state(wave))


@router.get("/{id}/graph")
@requires("read", of_run)
async def get_run_graph(run: TheRun) -> GraphInfo:
    """The version of its graph that the run is on."""
    return await run.describe()


@router.get("/{id}/usage")
@requires("read", of_run)
async def get_usage(run: TheRun) -> dict[str, Usage]:
    """What its agents have spent so far, by node."""
    return await run.usage()


@router.get("/{id}/questions", response_model=QuestionListing)
@requires("read", of_run)
async def list_run_questions(run: TheRun) -> Json:
    """Those that are open."""
    questions = [QuestionView.of(each) for each in await run.interrupts()]
    return Json(QuestionListing(items=questions, total=len(questions)))


@router.post("/{id}/questions/{question}/answer", status_code=204, responses=documented(409, 413))
@requires("answer", of_run)
async def answer_question(services: TheServices, run: TheRun, question: Segment, body: Answer) -> None:
    """Only the first answer is accepted."""
    if body.fingerprint is not None:
        await asyncio.to_thread(check_unchanged, services.cluster, uid_of(run), question, body.fingerprint)
    with errors_in("value"):
        await run.answer(question, body.value, body.by, reason=body.reason)


def _chosen_id(run_id: str | None, key: str | None) -> str | None:
    if run_id and key and run_id != key:
        raise Refusal(422, "invalid_input", "id and Idempotency-Key differ. Give one of them.", "id")
    return run_id or key


async def _created(run: AsyncRun, request: Request) -> Json:
    segment = quote(run.id, safe="") if run.id.strip(".") else "%2E" * len(run.id)
    view = await _view(run)
    if not caller_of(request).may("read", view.graph):  # A repeated submit may find the run ended.
        view = replace(view, result=None, error=None)
    return Json(view, 201, {"location": f"{root_of(request)}/v1/runs/{segment}"})


async def _view(run: AsyncRun) -> RunView:
    """The run's summary and result. If its status changes while the result is read, both are read again."""
    summary = await run.summary()
    while summary.status != "running":
        before, (result, error), summary = summary, await _outcome(run, 0), await run.summary()
        if (summary.status, summary.changed) == (before.status, before.changed):
            return RunView(**vars(summary), result=result, error=error)
    return RunView(**vars(summary), result=None)


async def _outcome(run: AsyncRun, wait: float) -> tuple[dict[str, Any] | None, str | None]:
    """The result, or else why the run failed without one. That failure is data, and not an HTTP error."""
    try:
        return await run.result(wait), None
    except ResultTimeout:
        return None, None
    except RESULT_ERRORS as error:
        return None, str(error)
