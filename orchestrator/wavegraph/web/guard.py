"""Middleware that checks every request's host, origin, token and size, and adds security headers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote, unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wavegraph.client.stream_tokens import Signer
from wavegraph.exceptions import ConfigurationError, InvalidInput
from wavegraph.values.requester import vouching_for
from wavegraph.values.submission import check_id
from wavegraph.web.access import Access
from wavegraph.web.problems import Refusal, response_to
from wavegraph.web.query_tokens import take_token
from wavegraph.web.roles import ALL_ROLES, CALLER, Caller
from wavegraph.web.rules import READS, Rule

GRANT = "wavegraph.grant"
"""The key in a request's ASGI scope that holds what its stream token grants."""

PEER = "wavegraph.peer"
"""The key under which our server keeps the connection's own address, before `X-Forwarded-For` replaces `client`."""

_LONGEST_ANONYMOUS_BODY = 4_096
_LONGEST_END_USERS_BODY = 65_536
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access, signer: Signer, rule_for: Callable[[str, str], Rule]) -> None:
        self._app = app
        self._access = access
        self._signer = signer
        self._rule_for = rule_for

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        query_token = take_token(scope)
        scope = {**scope, "path": _segmented(scope)}
        request, app = HTTPConnection(scope), self._app
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        rule, caller = self._rule_for(scope["method"], path), None
        try:
            self._check_origin(request, rule)
            if rule.needs == "stream_token":
                caller = self._end_user(request, query_token)
                limit = min(self._access.api_max_body_bytes, _LONGEST_END_USERS_BODY)
            else:
                caller = self._caller(request)
                limit = self._access.api_max_body_bytes if caller else _LONGEST_ANONYMOUS_BODY
            scope[CALLER] = caller
            if caller is None and path == "/" and scope["method"] in READS:
                app = RedirectResponse(f"{root_of(request)}/sign-in", 303)
            else:
                rule.check_roles(caller)
            if rule.needs == "upload":
                receive = _limited(receive, request.headers, self._access.api_max_blob_bytes, "BLOB")
            else:
                receive = _limited(receive, request.headers, limit, "BODY")
        except HTTPException as error:
            app = response_to(error)
        with vouching_for(caller.name if caller else None):
            return await app(scope, receive, send_with_headers)

    def _caller(self, request: HTTPConnection) -> Caller | None:
        if not self._access.callers:
            caller: Caller | None = Caller(None, ALL_ROLES)
        elif (token := _bearer_token(request)) is not None:
            caller = self._access.caller_with_token(token)
        else:
            caller = next(iter(self._access.sessions(request.cookies).values()), None)
        return caller and named(caller, request, self._access)

    def _end_user(self, request: HTTPConnection, query_token: str | None) -> Caller:
        """Only a stream token counts here. No cookie does, so another site cannot act on a browser's behalf."""
        if not (token := query_token or _bearer_token(request)):
            raise Refusal(401, "unauthorized", "send a stream token as ?token=, or as 'Authorization: Bearer TOKEN'")
        try:
            grant = request.scope[GRANT] = self._signer.verify(token)
        except (InvalidInput, ConfigurationError) as error:
            raise Refusal(401, "unauthorized", str(error)) from None
        return Caller(grant.holder)

    def _check_origin(self, request: HTTPConnection, rule: Rule) -> None:
        host, origin, site = map(request.headers.get, ("host", "origin", "sec-fetch-site"))
        if not self._access.answers_to(host or ""):
            raise Refusal(403, "foreign_host", f"{host!r} is no name of this server. See WAVEGRAPH_API_HOSTS.")
        # Browsers send Sec-Fetch-Site to HTTPS and loopback only. Unlike Origin, it holds behind any proxy.
        is_ours = site in ("same-origin", "none") if site else origin in (None, f"http://{host}", f"https://{host}")
        if is_ours or request.scope["method"] in READS:
            return
        if rule.needs != "stream_token":
            raise Refusal(403, "cross_site", "a page of another site may not write here")
        if not self._access.lists_origin(origin):
            raise Refusal(403, "cross_site", f"the origin {origin!r} is not listed in WAVEGRAPH_API_ORIGINS")


def named(caller: Caller, request: HTTPConnection, access: Access) -> Caller:
    """Choose the name that a request is recorded under: that from a trusted proxy, or else the token's."""
    peer = request.scope.get(PEER, request.scope.get("client"))
    if not (access.api_user_header and peer and access.is_proxy(peer[0])):
        return caller
    names = request.headers.getlist(access.api_user_header)
    if not any(names):
        return caller
    if names[1:]:  # The proxy has passed on one that its client sent.
        raise Refusal(400, "bad_request", f"{access.api_user_header} is given twice. The proxy must replace it.")
    try:
        name = names[0].encode("latin-1").decode(errors="replace")  # Starlette reads headers as Latin-1.
        return replace(caller, name=check_id(name, access.api_user_header))
    except InvalidInput as error:
        raise Refusal(400, "bad_request", str(error)) from None


def root_of(request: HTTPConnection) -> str:
    """The path under which the app is mounted."""
    return quote(request.scope.get("root_path", ""))


def _bearer_token(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _segmented(scope: Scope) -> str:
    """The path with `%2F` and `%25` still in it, so that a slash in an id does not divide it. See `schemas.Segment`."""
    raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
    return "/".join(unquote(segment).replace("%", "%25").replace("/", "%2F") for segment in raw.split(b"/"))


def _limited(receive: Receive, headers: Headers, limit: int, kind: str) -> Receive:
    """Limit the body's size: at once if `Content-Length` is too large, and otherwise while it is read."""
    refusal = Refusal(413, "too_large", f"the body is over {limit:,} bytes. See WAVEGRAPH_API_MAX_{kind}_BYTES.")
    if int(headers.get("content-length", 0)) > limit:
        raise refusal
    left = limit

    async def receive_within_limit() -> Message:
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        if left < 0:
            raise refusal
        return message

    return receive_within_limit
