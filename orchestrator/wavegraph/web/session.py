"""Signing in and out, for browsers, whose `EventSource` cannot send a token."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from wavegraph.web.access import COOKIE, SESSION_SECONDS
from wavegraph.web.guard import RIGHT, root_of
from wavegraph.web.problems import Refusal
from wavegraph.web.services import TheServices
from wavegraph.web.shapes import Session, SignIn

router = APIRouter(prefix="/session", tags=["session"])


@router.get("")
async def get_session(services: TheServices, request: Request) -> Session:
    """What the caller may do."""
    return Session(request.scope[RIGHT] == "read", bool(services.access.tokens))


@router.post("")
async def sign_in(services: TheServices, body: SignIn, request: Request, response: Response) -> Session:
    """Trade a token for a cookie."""
    access = services.access
    if not access.tokens:
        return Session(read_only=False, token_required=False)
    if (right := access.right_of_token(body.token)) is None:
        raise Refusal(401, "unauthorized", "that is not a token of this server")
    _set_cookie(request, response, access.cookie(right), SESSION_SECONDS)
    return Session(read_only=right == "read", token_required=True)


@router.delete("", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    _set_cookie(request, response, "", 0)


def _set_cookie(request: Request, response: Response, value: str, seconds: int) -> None:
    is_secure = request.scope["scheme"] == "https"
    path = root_of(request) or "/"
    response.set_cookie(COOKIE, value, seconds, path=path, secure=is_secure, httponly=True, samesite="strict")
