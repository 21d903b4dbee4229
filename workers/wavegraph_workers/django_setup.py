"""Setting up Django for the user's modules, where they have configured it and not called `django.setup()`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from wavegraph.nodes.django_db import is_configured


def import_with_django(name: str) -> ModuleType:
    """Import the module, and leave Django set up if it is in use.

    The module goes first, because it may prepare what the settings need, such as `sys.path` or variables from a file.
    If it needs Django's apps before they are ready, it is imported again after the set-up.
    """
    try:
        module = importlib.import_module(name)
    except Exception as error:
        not_ready = getattr(sys.modules.get("django.core.exceptions"), "AppRegistryNotReady", ())
        if not (isinstance(error, not_ready) and _needs_setup()):
            raise
    else:
        if not _needs_setup():
            return module
    importlib.import_module("django").setup()
    return importlib.import_module(name)


def _needs_setup() -> bool:
    is_in_use = is_configured() or (os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"))
    # `loading` stays true once a set-up has begun. One that failed cannot be repeated.
    return bool(is_in_use) and not importlib.import_module("django.apps").apps.loading
