"""The logs of coordinators, workers and the API, as text or as JSON."""

from __future__ import annotations

import logging
import sys
from contextvars import ContextVar
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from wavegraph.model.commands import Task
from wavegraph.model.text import full_name, printable
from wavegraph.settings import Logs

_TASK: ContextVar[Task] = ContextVar("wavegraph_logged_task")


def log_as(task: Task) -> None:
    """Add the task's run and node to each JSON log record of this context, also from asyncio tasks and our threads."""
    _TASK.set(task)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Indent each line after the first, so that users' text cannot forge another record."""
        return "\n    ".join(map(printable, super().format(record).split("\n")))


class _Json(JsonFormatter):
    def __init__(self) -> None:
        names = {"timestamp": "time", "levelname": "level", "name": "logger", "exc_info": "traceback"}
        super().__init__(["levelname", "name", "message", "process"], rename_fields=names, timestamp=True)

    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        log_data.pop("color_message", None)  # uvicorn's copy of the message, for terminals
        if task := _TASK.get(None):
            node = full_name(task.path, task.node)
            log_data.update(run_id=task.run_id, node=node, visit=task.visit, attempt=task.attempt, item=task.item)
        return log_data


def log_to_stderr() -> None:
    """Log to stderr, unless the user's modules set up handlers. If JSON is asked for, console handlers write it."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Text("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("wavegraph").setLevel(logging.INFO)
    for name in ("wavegraph", "wavegraph.nodes"):  # `dictConfig`, which Django calls, disables older loggers by default
        logging.getLogger(name).disabled = False
    if Logs.read().log_format == "json":
        root = logging.getLogger()
        if not any(map(_is_on_console, root.handlers)):
            root.addHandler(handler)
        for each in filter(_is_on_console, root.handlers):
            each.setFormatter(_Json())
        logging.captureWarnings(True)


def _is_on_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)
