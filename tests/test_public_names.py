"""`surface.txt` is promised to every later release. Add to it on purpose, and never take away."""

import re
import subprocess
import sys
from importlib import import_module

import pytest

import wavegraph
from tests.support.processes import ROOT
from tests.surface import MODULES, surface
from wavegraph import exceptions


def test_the_public_surface_is_the_recorded_one():
    assert surface() == (ROOT / "tests/surface.txt").read_text().splitlines()


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_names_every_export(module):
    named = re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text())

    assert set(import_module(module).__all__) - set(named) == set()


def test_the_page_of_commands_names_every_command():
    commands = [line.split()[1] for line in surface() if line.startswith("command ")]

    assert set(commands) - set(re.findall(r"`([\w-]+)", (ROOT / "docs/cli.md").read_text())) == set()


def test_every_exception_is_exported_at_the_top():
    classes = [value for value in vars(exceptions).values() if isinstance(value, type)]

    assert [each for each in classes if getattr(wavegraph, each.__name__, None) is not each] == []
    assert {each.__name__ for each in classes if not issubclass(each, wavegraph.WavegraphError)} == {
        "InterruptException",
        "Suspended",
        "WavegraphWarning",
    }


def test_importing_the_package_loads_none_of_its_modules():
    code = "import sys, wavegraph; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert [name for name in loaded if name.startswith(("wavegraph", "pydantic"))] == ["wavegraph"]


@pytest.mark.parametrize(
    ("names", "unwanted"),
    [("Graph, Runner", {"redis", "rich", "psycopg", "boto3"}), ("Client", set())],
)
def test_importing_loads_no_celery_web_or_model_library(names, unwanted):
    code = f"import sys; from wavegraph import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert set(loaded) & {"celery", "kombu", "fastapi", "pydantic_ai", *unwanted} == set()
