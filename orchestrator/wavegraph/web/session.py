"""Signing in and out, for browsers, whose `EventSource` cannot send a token."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from wavegraph.web.access import COOKIE, SESSION_SECONDS
from wavegraph.web.guard import RIGHT, root_of
from wavegraph.web.problems import Refusal
from wavegraph.web.schemas import SessionView, SignIn
from wavegraph.web.services import TheServices

router = APIRouter(prefix="/session", tags=["session"])


@router.get("")
async def get_session(services: TheServices, request: Request) -> SessionView:
    """What the caller may do."""
    return SessionView(request.scope[RIGHT] == "read", bool(services.access.tokens))


@router.post("")
async def sign_in(services: TheServices, body: SignIn, request: Request, response: Response) -> SessionView:
    """Trade a token for a cookie."""
    access = services.access
    if not access.tokens:
        return SessionView(read_only=False, token_required=False)
    if (right := access.right_of_token(body.token)) is None:
        raise Refusal(401, "unauthorized", "that is not a token of this server")
    if right == "signal":
        raise Refusal(403, "signal_only", "this token may only send signals")
    # The plain name is the one in the OpenAPI document. Another server on this host may overwrite it in a browser.
    names = (COOKIE, access.cookie_name(right))
    for name in names:
        _set_cookie(request, response, name, access.cookie(right), SESSION_SECONDS)
    for name, held in access.sessions(request.cookies).items():
        if held == "write" and name not in names:  # It would override a sign-in with the read-only token.
            _set_cookie(request, response, name, "", 0)
    return SessionView(read_only=right == "read", token_required=True)


@router.delete("", status_code=204)
async def sign_out(services: TheServices, request: Request, response: Response) -> None:
    for name in services.access.sessions(request.cookies):
        _set_cookie(request, response, name, "", 0)


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    is_secure = request.scope["scheme"] == "https"
    path = root_of(request) or "/"
    response.set_cookie(name, value, seconds, path=path, secure=is_secure, httponly=True, samesite="strict")
