"""What each start of a node has to itself, beyond its copy of the context variables."""

from __future__ import annotations

import decimal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from wavegraph.nodes.django_db import orm_thread


@contextmanager
def isolated() -> Iterator[None]:
    """A copied context still shares its objects, and code changes the decimal context and Sentry's scope in place."""
    sentry_scope = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", nullcontext)
    with decimal.localcontext(), sentry_scope(), orm_thread():
        yield
