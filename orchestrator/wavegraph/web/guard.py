"""Middleware that checks every request's host, origin, token and size, and adds security headers."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wavegraph.web.access import Access, Right
from wavegraph.web.problems import Refusal, response_to

RIGHT = "wavegraph.right"
"""The key in a request's ASGI scope that holds the sender's right."""

_READS = ("GET", "HEAD")
_SESSION = "/v1/session"
_SCRATCH_PAD = "/page/plan"  # posted to, but it changes nothing
_SIGNALS = re.compile(r"/v1(/runs/[^/]+)?/signals")
_HEALTH = ("/v1/health", "/v1/ready")
_LONGEST_ANONYMOUS_BODY = 4_096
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
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope = {**scope, "path": _segmented(scope)}
        request, app = HTTPConnection(scope), self._app
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        right = scope[RIGHT] = self._right(request)
        try:
            self._check_origin(request)
            if right is None and path == "/" and scope["method"] in _READS:
                app = RedirectResponse(f"{root_of(request)}/sign-in", 303)
            else:
                _check_right(right, scope["method"], path)
            limit = self._access.api_max_body_bytes if right else _LONGEST_ANONYMOUS_BODY
            receive = _limited(receive, request.headers, limit)
        except HTTPException as error:
            app = response_to(error)
        return await app(scope, receive, send_with_headers)

    def _right(self, request: HTTPConnection) -> Right | None:
        if not self._access.tokens:
            return "write"
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._access.right_of_token(token.strip())
        rights = self._access.sessions(request.cookies).values()
        return "write" if "write" in rights else next(iter(rights), None)

    def _check_origin(self, request: HTTPConnection) -> None:
        host, origin, site = map(request.headers.get, ("host", "origin", "sec-fetch-site"))
        if not self._access.answers_to(host or ""):
            raise Refusal(403, "foreign_host", f"{host!r} is no name of this server. See WAVEGRAPH_API_HOSTS.")
        # Browsers send Sec-Fetch-Site to HTTPS and loopback only. Unlike Origin, it holds behind any proxy.
        is_ours = site in ("same-origin", "none") if site else origin in (None, f"http://{host}", f"https://{host}")
        if not is_ours and request.scope["method"] not in _READS:
            raise Refusal(403, "cross_site", "a page of another site may not write here")


def root_of(request: HTTPConnection) -> str:
    """The path under which the app is mounted."""
    return quote(request.scope.get("root_path", ""))


def is_public(method: str, path: str) -> bool:
    if method in _READS:
        return path in _HEALTH or path == "/sign-in" or path.startswith("/sign-in/")
    return path == _SESSION


def _check_right(right: Right | None, method: str, path: str) -> None:
    if is_public(method, path):
        return
    if right is None:
        raise Refusal(401, "unauthorized", "send a valid token as 'Authorization: Bearer TOKEN', or sign in")
    if right == "signal" and not (method == "POST" and _SIGNALS.fullmatch(path)):
        raise Refusal(403, "signal_only", "this token may only send signals")
    if right == "read" and method not in _READS and path != _SCRATCH_PAD:
        raise Refusal(403, "read_only", "this token is read-only")


def _segmented(scope: Scope) -> str:
    """The path with `%2F` and `%25` still in it, so that a slash in an id does not divide it. See `schemas.Segment`."""
    raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
    return "/".join(unquote(segment).replace("%", "%25").replace("/", "%2F") for segment in raw.split(b"/"))


def _limited(receive: Receive, headers: Headers, limit: int) -> Receive:
    """Limit the body's size: at once if `Content-Length` is too large, and otherwise while it is read."""
    refusal = Refusal(413, "too_large", f"the body is over {limit:,} bytes. See WAVEGRAPH_API_MAX_BODY_BYTES.")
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
