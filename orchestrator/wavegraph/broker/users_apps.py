"""Finds the user's own Celery app: from a signature in a node, and by its name in a process that polls or revokes."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

from celery import _state

from wavegraph.broker.app import App
from wavegraph.exceptions import ConfigurationError
from wavegraph.model.asks import CeleryTask


def app_of(step: Any) -> Any:
    """The step's app. A `shared_task`, or a signature that was made from a name alone, has the current one.

    An app is current only on the thread that made it. So on a node's thread such a step may have got Celery's fallback,
    and then it belongs to the user's app, if there is only one.
    """
    app = step._type.app if step._type else step.app
    app = app._get_current_object() if hasattr(app, "_get_current_object") else app
    own = [each for each in _loaded_apps() if not _is_fallback(each)]
    return own[0] if _is_fallback(app) and len(own) == 1 else app


def backend_of(app: Any, name: str) -> Any:
    return (app.tasks.get(name) or app).backend


def _is_fallback(app: Any) -> bool:
    """Whether it is the app that Celery makes for a thread that has no current one."""
    is_default = app is _state.default_app  # type: ignore[attr-defined]
    return bool(is_default and app.main == "default" and not app.set_as_current)


def _loaded_apps() -> list[Any]:
    _state.get_current_app()  # This makes Celery's fallback, which can be configured by the environment alone.
    return [app for app in _state._get_active_apps().copy() if not isinstance(app, App)]  # type: ignore[attr-defined]


def apps_for(app_name: str, task_name: str) -> list[Any]:
    """The user's apps of that name. Among several, those that have the task."""
    named = [app for app in _loaded_apps() if (app.main or "") == app_name]
    return [app for app in named if task_name in app.tasks] or named


def find_app(ask: CeleryTask) -> Any:
    apps = apps_for(ask.app, ask.names[0])
    if not any(ask.names[0] in app.tasks for app in apps) and ask.module and not ask.module.endswith("__main__"):
        # The node may import its task inside its body, which has not run in this process.
        with suppress(ModuleNotFoundError):  # A deploy has moved the task, and the app may still be there.
            importlib.import_module(ask.module)
        apps = apps_for(ask.app, ask.names[0])
    if len(apps) != 1:
        raise ConfigurationError(
            f"the worker has {'several Celery apps' if apps else 'no Celery app'} named {ask.app!r}"
        )
    return apps[0]
