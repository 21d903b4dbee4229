"""A package whose docstring is a map of its modules has all of them on it."""

import re
from importlib import import_module
from pkgutil import iter_modules

import pytest


@pytest.mark.parametrize("name", ["engine", "plan", "web", "web.page", "client.explain"])
def test_the_map_names_every_module(name):
    package = import_module(f"wavegraph.{name}")
    named = re.findall(r"^ *(\w+)  |`(\w+)`", package.__doc__, re.MULTILINE)

    modules = {module.name for module in iter_modules(package.__path__)}

    assert modules - {word for pair in named for word in pair} == set()
