"""Signing in and out, for browsers, whose `EventSource` cannot send a token."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from wavegraph.web.access import COOKIE, SESSION_SECONDS, Access, cookie_name, new_cookie
from wavegraph.web.guard import named, root_of
from wavegraph.web.problems import Refusal
from wavegraph.web.roles import CALLER, Caller
from wavegraph.web.rules import Rule, TheCaller, requires
from wavegraph.web.schemas import SessionView, SignIn
from wavegraph.web.services import TheServices

router = APIRouter(prefix="/session", tags=["session"])


@router.get("")
@requires("read", "own_graphs")
async def get_session(services: TheServices, caller: TheCaller) -> SessionView:
    """Who the caller is, and what they may do."""
    return _view(caller, services.access)


@router.post("")
@requires("nothing")
async def sign_in(services: TheServices, body: SignIn, request: Request, response: Response) -> SessionView:
    """Trade a token for a cookie."""
    access = services.access
    if not access.callers:
        return _view(request.scope[CALLER], access)
    if (caller := access.caller_with_token(body.token)) is None:
        raise Refusal(401, "unauthorized", "that is not a token of this server")
    Rule("read", "own_graphs").check_roles(caller)
    # The plain name is the one in the OpenAPI document. Another server on this host may overwrite it in a browser.
    names = (COOKIE, cookie_name(body.token))
    for name in names:
        _set_cookie(request, response, name, new_cookie(body.token), SESSION_SECONDS)
    for name in access.sessions(request.cookies).keys() - names:  # An earlier sign-in must not outlive this one.
        _set_cookie(request, response, name, "", 0)
    return _view(named(caller, request, access), access)


@router.delete("", status_code=204)
@requires("nothing")
async def sign_out(services: TheServices, request: Request, response: Response) -> None:
    for name in services.access.sessions(request.cookies):
        _set_cookie(request, response, name, "", 0)


def _view(caller: Caller, access: Access) -> SessionView:
    return SessionView([*caller.roles] == ["read"], bool(access.callers), caller.name, dict(caller.roles))


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    is_secure = request.scope["scheme"] == "https"
    path = root_of(request) or "/"
    response.set_cookie(name, value, seconds, path=path, secure=is_secure, httponly=True, samesite="strict")
