"""Every error is answered with an RFC 9457 problem."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPMethod, HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Match

from wavegraph import exceptions
from wavegraph.model.text import key_path, storable
from wavegraph.values.schemas import steps_of
from wavegraph.web.roles import CALLER

MEDIA_TYPE = "application/problem+json"

_KINDS: dict[type[Exception], tuple[int, str]] = {
    exceptions.UnknownRun: (404, "unknown_run"),
    exceptions.UnknownGraph: (404, "unknown_graph"),
    exceptions.UnknownInterrupt: (404, "unknown_question"),
    exceptions.UnknownSchedule: (404, "unknown_schedule"),
    exceptions.ScheduleConflict: (409, "schedule_conflict"),
    exceptions.UnknownBulkAction: (404, "unknown_bulk_action"),
    exceptions.UnknownBlob: (404, "unknown_blob"),
    exceptions.RunConflict: (409, "run_conflict"),
    exceptions.InterruptAlreadyResolved: (409, "question_closed"),
    exceptions.InvalidInput: (422, "invalid_input"),
    exceptions.GraphError: (422, "invalid_graph"),
    exceptions.DamagedBlob: (500, "damaged_blob"),
    exceptions.BlobStoreUnavailable: (503, "blob_store_unavailable"),
    exceptions.DamagedRecord: (500, "damaged_record"),
    exceptions.ConfigurationError: (501, "not_configured"),
    exceptions.RedisUnavailable: (503, "redis_unavailable"),
    exceptions.ArchiveUnavailable: (503, "archive_unavailable"),
}
_DISCREET: dict[type[Exception], str] = {
    exceptions.UnknownRun: "there is no such run",
    exceptions.UnknownGraph: "no worker has published such a graph",
    exceptions.UnknownBlob: "there is no such blob",
    exceptions.DamagedBlob: "the blob was altered in its store",
    exceptions.BlobStoreUnavailable: "the blob store does not answer. /v1/doctor says more.",
    exceptions.DamagedRecord: "a stored record cannot be read",
    exceptions.RedisUnavailable: "Redis does not answer. /v1/doctor says more.",
    exceptions.ArchiveUnavailable: "this needs the archive, which does not answer. /v1/doctor says more.",
}
"""What a caller who may not read all graphs is told. The errors' own messages name other runs, graphs and hosts."""
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
_LONGEST_TEXT = 2_000


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="For people.")
    code: str = Field(description="For programs, such as `unknown_run`.")
    field: str | None = Field(None, description="The part of the request that was refused, such as `input.rows[2]`.")


class Refusal(HTTPException):
    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(status, detail)
        self.code = code
        self.field = field


def install(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, *_KINDS, Exception):
        app.add_exception_handler(kind, _handle)


def response_to(error: Exception) -> Response:
    refusal = _refusal(error)
    status = HTTPStatus(refusal.status_code)
    problem = Problem(
        title=status.phrase,
        status=status,
        detail=storable(refusal.detail, _LONGEST_TEXT),
        code=refusal.code,
        field=refusal.field and storable(refusal.field, _LONGEST_TEXT),
    )
    return Response(problem.model_dump_json(exclude_none=True), status, _HEADERS.get(status), MEDIA_TYPE)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, which `openapi` fills in."""
    return {status: {} for status in statuses}


@contextmanager
def errors_in(field: str) -> Iterator[None]:
    """Report an `InvalidInput` from the block as an error in this field of the body."""
    try:
        yield
    except exceptions.InvalidInput as error:
        raise Refusal(422, "invalid_input", str(error), key_path(field, steps_of(error))) from None


async def _handle(request: Request, error: Exception) -> Response:
    if not ((caller := request.scope.get(CALLER)) and caller.may("read")):
        error = next((kind(text) for kind, text in _DISCREET.items() if isinstance(error, kind)), error)
    response = response_to(error)
    if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        response.headers["allow"] = ", ".join(method for method in HTTPMethod if _is_routed(request, method))
    return response


def _is_routed(request: Request, method: str) -> bool:
    """Whether the path has a route for this method. Starlette's `Allow` lists only the first route's methods."""
    return any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)


def _refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException(status_code=404 | 405):
            code = HTTPStatus(error.status_code).name.lower()
            return Refusal(error.status_code, code, "no route has this method and path. /v1/openapi.json lists them.")
        case HTTPException():
            return Refusal(error.status_code, HTTPStatus(error.status_code).name.lower(), str(error.detail))
        case RequestValidationError():
            return _invalid(error)
    for kind, (status, code) in _KINDS.items():
        if isinstance(error, kind):
            return Refusal(status, code, str(error))
    return Refusal(500, "internal_error", "the server has met a bug. Its log has the traceback.")


def _invalid(error: RequestValidationError) -> Refusal:
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return Refusal(400, "bad_request", f"the body is not JSON: {problem['ctx']['error']}")
    if isinstance(error.body, bytes):
        return Refusal(415, "not_json", "send the body with 'Content-Type: application/json'")
    source, *steps = problem["loc"]
    field = (key_path("", steps) or source) if source == "body" else steps[0]
    return Refusal(422, "invalid_input", f"{field}: {problem['msg'].removeprefix('Value error, ')}", field)
