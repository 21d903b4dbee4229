"""Logging a failed attempt, with an exception that is safe to hand to an error tracker."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress

from wavegraph.model.commands import LogFailure, Task
from wavegraph.model.rows import Failure
from wavegraph.model.text import full_name
from wavegraph.nodes.failures import users_traceback

logger = logging.getLogger("wavegraph.nodes")
logger.addHandler(logging.NullHandler())  # a program that has not set up logging finds its errors in the result


def log_failure(
    task: Task | LogFailure, failure: Failure, error: BaseException | None, *, is_last: bool, in_router: bool = False
) -> None:
    """At ERROR if no attempt will follow, and otherwise at WARNING. `error` must be `presentable`."""
    exc_info = None if error is None else (type(error), error, users_traceback(error))
    node = full_name(task.path, task.node)
    fields = {"run_id": task.run_id, "node": node, "visit": task.visit, "attempt": task.attempt, "item": task.item}
    with suppress(Exception):  # a handler that raises must not cost the run its record of the failure
        logger.log(
            logging.ERROR if is_last else logging.WARNING,
            "%s%r of run %r failed in attempt %d%s: %s",
            "the router of " if in_router else "",
            full_name(task.path, task.node, task.item),
            task.run_id,
            task.attempt,
            "" if is_last else ", and will be tried again",
            failure.message,
            exc_info=exc_info,
            extra=fields,
        )
        # From version 3, Sentry makes no event of a record by default. Where it has made one, it drops this repeat.
        if (
            is_last
            and exc_info
            and (sentry := sys.modules.get("sentry_sdk"))
            and sentry.get_client().get_integration("dedupe")
        ):
            sentry.capture_exception(exc_info, extras=fields)
