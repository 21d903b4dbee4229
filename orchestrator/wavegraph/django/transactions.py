"""Submitting a run when the transaction that calls for it commits."""

from __future__ import annotations

from functools import cache
from typing import Any

from pydantic import BaseModel

from wavegraph.client.client import Client
from wavegraph.client.submission import Submission
from wavegraph.exceptions import InvalidInput
from wavegraph.extras import needing
from wavegraph.graph.builder import Graph
from wavegraph.model.state import State
from wavegraph.values.submission import check_flag

with needing("django"):
    from django.db import transaction  # type: ignore[import-untyped]

_default_client = cache(Client)
"""Made at first use, so that `manage.py` works without WAVEGRAPH_URL."""


def submit_on_commit(
    graph: str | Graph,
    input: State | BaseModel | None = None,
    *,
    using: str | None = None,
    robust: bool = False,
    client: Client | None = None,
    **options: Any,
) -> str:
    """Check a run now and return its id. It is submitted when the transaction commits, and never if it rolls back.

    `options` are those of `Client.submit`, and `using` and `robust` those of Django's `on_commit`.
    """
    check_flag(robust, "robust")
    if client is not None and not isinstance(client, Client):
        raise InvalidInput(f"client must be a wavegraph.Client, not {type(client).__name__}")
    client = client or _default_client()
    submission = Submission(client._cluster, *client._topology(graph), input, **options)
    transaction.on_commit(submission.send, using=using, robust=robust)
    return submission.run_id
