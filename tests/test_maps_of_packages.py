"""A package whose docstring is a map of its modules has all of them on it."""

import re
from importlib import import_module
from pkgutil import iter_modules, walk_packages

import pytest


@pytest.mark.parametrize("name", ["archive", "blobs", "engine", "store", "plan", "web", "web.page", "client.explain"])
def test_the_map_names_every_module(name):
    package = import_module(f"wavegraph.{name}")
    named = re.findall(r"^ *(\w+)  |`(\w+)`", package.__doc__, re.MULTILINE)

    found = (
        walk_packages(package.__path__, f"{package.__name__}.") if name == "engine" else iter_modules(package.__path__)
    )
    modules = {module.name.rpartition(".")[2] for module in found}

    assert modules - {word for pair in named for word in pair} == set()
