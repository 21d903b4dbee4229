"""Takes a stream token out of a request's URL, where an `EventSource` has to put it, so that no log gets it."""

from __future__ import annotations

import logging
import re

from starlette.types import Scope

_PARAMETER = re.compile(r"(?<![^?&])token=([^&\s]*)")
_HIDDEN = "token=hidden"


def take_token(scope: Scope) -> str | None:
    """The scope is changed in place, because servers and error trackers read the URL from it later."""
    query = scope["query_string"].decode("latin-1")
    if not (found := _PARAMETER.search(query)):
        return None
    scope["query_string"] = _PARAMETER.sub(_HIDDEN, query).encode("latin-1")
    return found[1]


def hide_from_access_log() -> None:
    """For a request that does not reach the app, or that reaches it as a middleware's copy of uvicorn's scope."""
    logging.getLogger("uvicorn.access").addFilter(_hide)


def _hide(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(_PARAMETER.sub(_HIDDEN, each) if isinstance(each, str) else each for each in record.args)
    return True
