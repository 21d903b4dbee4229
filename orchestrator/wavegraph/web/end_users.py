"""The routes that an end user's browser calls with a stream token, and those at which a service mints one.

The first kind all lie under `/v1/stream`, so that a proxy can open that path to the world and no other. The token
says which run or series they are about.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from wavegraph.client import Run
from wavegraph.client.event_filter import EventFilter
from wavegraph.client.feeds import (
    Feed,
    Position,
    RunFeed,
    SeriesFeed,
    is_exhausted,
    is_same_series,
    seq_in,
    start_in_series,
)
from wavegraph.client.series import series_token
from wavegraph.client.stream_tokens import Grant
from wavegraph.exceptions import UnknownInterrupt, UnknownRun
from wavegraph.values.views import interrupt_of
from wavegraph.web.encoding import Json
from wavegraph.web.guard import GRANT
from wavegraph.web.problems import Refusal, documented, errors_in
from wavegraph.web.questions import QuestionListing, QuestionView, check_unchanged
from wavegraph.web.redaction import Redaction
from wavegraph.web.roles import Role
from wavegraph.web.rules import TheCaller, TheRun, of_run, of_series, require, requires
from wavegraph.web.schemas import (
    After,
    EndUserAnswer,
    EndUserCancel,
    FromRun,
    Id,
    LastMessage,
    Nodes,
    Segment,
    StreamToken,
    TokenRequest,
    Types,
)
from wavegraph.web.services import Services, TheServices
from wavegraph.web.streams import STREAMING, EventStream

router = APIRouter(tags=["end users"], responses=documented(404, 503))


class Cors(CORSMiddleware):
    """CORS for the listed origins, on the routes under `/v1/stream` alone, and never with cookies."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        super().__init__(app, origins, ("GET", "POST"), ("Authorization", "Last-Event-ID"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        applies = self.allow_origins and re.fullmatch(r"/v1/stream(/\w+)?", path)
        await (super().__call__ if applies else self.app)(scope, receive, send)


@router.post("/runs/{id}/stream-token", responses=documented(501))
@requires("submit", of_run)
async def mint_run_token(run: TheRun, caller: TheCaller, body: TokenRequest | None = None) -> StreamToken:
    """A token with which an end user follows this run."""
    body, graph = body or TokenRequest(), (await run.summary()).graph
    for role in _roles_to_mint(body):
        require(caller, role, graph)
    return StreamToken(token=await run.stream_token(**dict(body)))


@router.post("/series/{name}/stream-token", responses=documented(501))
@requires("submit", of_series)
def mint_series_token(
    services: TheServices, name: Segment, caller: TheCaller, body: TokenRequest | None = None
) -> StreamToken:
    """A token with which an end user follows this series, which need have no run yet."""
    body = body or TokenRequest()
    roles, graph = _roles_to_mint(body), services.cluster.series.head(name).graph
    grant = Grant.of(**dict(body))
    if limited := [role for role in roles if not caller.may(role, graph)]:
        # The first run decides the graph, so the token names those for which the minter has every role.
        allowed = [each for each in caller.graphs(limited[0]) or () if all(caller.may(role, each) for role in roles)]
        if graph or not allowed:
            require(caller, limited[0], graph)
        grant = grant.model_copy(update={"graphs": allowed})
    return StreamToken(token=series_token(services.cluster, name, grant))


def _roles_to_mint(asked: TokenRequest) -> list[Role]:
    """A token gives nothing that its minter lacks."""
    needs: dict[Role, object] = {
        "submit": True,
        "read": True,
        "answer": asked.answer or asked.approve,
        "operate": asked.cancel,
    }
    return [role for role, is_needed in needs.items() if is_needed]


def _grant(services: TheServices, request: Request) -> Grant:
    grant: Grant = request.scope[GRANT]
    if grant.series and not is_same_series(services.cluster.series.head(grant.series), grant.uid, grant.graphs):
        raise Refusal(404, "unknown_series", "the series that this token was minted for is no longer there")
    return grant


TheGrant = Annotated[Grant, Depends(_grant)]


@router.get("/stream", **STREAMING)
@requires("stream_token")
def follow_as_end_user(
    services: TheServices,
    grant: TheGrant,
    token: Annotated[str | None, Query(description="For an `EventSource`, which cannot send a header.")] = None,
    after: After = None,
    last: LastMessage = None,
    from_run: FromRun = None,
    types: Types = None,
    nodes: Nodes = None,
) -> Response:
    """What the token shows of the events after `Last-Event-ID`, or else after `after`. It closes at the expiry."""
    with errors_in("type"):
        redaction = Redaction(grant, EventFilter.of(types, nodes))
    database, cursor = services.streams.database, last or after or None
    with errors_in("Last-Event-ID" if last else "after"):
        if grant.series:
            start = start_in_series(services.cluster.database, grant.series, cursor, from_run)
            start = max(start, Position(services.cluster.series.head(grant.series).expired + 1, 0))
            feed: Feed = SeriesFeed(database, grant.series, start, redaction.select, grant.uid, grant.graphs)
        elif is_exhausted(services.cluster.runs.summary(grant.uid), seq := seq_in(cursor or "0")):
            return Response(status_code=204)
        else:
            feed = RunFeed(database, grant.uid, seq, redaction.select)
    return EventStream(services.streams.of(feed, redaction.show, grant.exp), services.shutdown)


@router.get("/stream/questions", response_model=QuestionListing)
@requires("stream_token")
def list_questions_as_end_user(services: TheServices, grant: TheGrant, run_id: Id | None = None) -> Json:
    """The open questions that the token may answer."""
    run = _run(services, grant, run_id)
    questions = [QuestionView.of(each) for each in (run.interrupts() if run else ()) if grant.may_answer(each)]
    return Json(QuestionListing(items=questions, total=len(questions)))


@router.post("/stream/answer", status_code=204, responses=documented(409, 413))
@requires("stream_token")
def answer_as_end_user(services: TheServices, grant: TheGrant, body: EndUserAnswer) -> None:
    """Only the first answer is accepted."""
    uid = _uid(services, grant, body.run_id)
    record = services.cluster.runs.glance(uid).record if uid else None
    if not (uid and record and record.question(body.question)):
        raise UnknownInterrupt(f"the run has asked no question {body.question!r}")
    if not grant.may_answer(interrupt_of(record, body.question)):
        problem = "this token was not minted with that question's node in `answer`, or with its tool in `approve`"
        raise Refusal(403, "forbidden", problem)
    if body.fingerprint is not None:
        check_unchanged(services.cluster, uid, body.question, body.fingerprint)
    with errors_in("value"):
        Run(services.cluster, record.run.id, uid).answer(body.question, body.value)


@router.post("/stream/cancel", status_code=202, response_class=Response)
@requires("stream_token")
def cancel_as_end_user(services: TheServices, grant: TheGrant, body: EndUserCancel | None = None) -> None:
    """Ask for the run to stop and be undone. One that has ended stays as it is."""
    if not grant.cancel:
        raise Refusal(403, "forbidden", "this token was not minted with `cancel`")
    if run := _run(services, grant, body.run_id if body else None):
        run.cancel()


def _run(services: Services, grant: Grant, run_id: str | None) -> Run | None:
    uid = _uid(services, grant, run_id)
    return Run(services.cluster, services.cluster.runs.summary(uid).id, uid) if uid else None


def _uid(services: Services, grant: Grant, run_id: str | None) -> str | None:
    """The run that a request is about, unless the series is idle. One that the token does not open is unknown."""
    cluster, series = services.cluster, grant.series
    if run_id is None:
        uid = cluster.series.place(series, "").first if series else grant.uid
    else:
        uid = next(iter(cluster.runs.uids([run_id])), "")
    if uid is None or (uid == grant.uid and not series):
        return uid
    # The head is read last. If it is still that of the token's series, the run was found in that series.
    if series and (number := cluster.series.number(series, uid)):
        head = cluster.series.head(series)
        if is_same_series(head, grant.uid, grant.graphs) and number > max(head.deleted, head.expired):
            return uid
    raise UnknownRun
