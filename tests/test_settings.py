"""The page of settings lists every variable that is read, with its real default."""

import re

import wavegraph.web.access  # noqa: F401 - it has settings of its own
from tests.support.processes import ROOT
from wavegraph.settings import Environment


def written(default):
    if isinstance(default, int | float):
        return f"{default:,}"
    return f"`{default}`" if default else "none"


def test_every_variable_is_listed_with_its_default():
    rows = re.findall(r"^\| `(WAVEGRAPH_\w+)` (.*)\|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)

    assert {name: cells.split("|")[-2].strip() for name, cells in rows} == {
        f"WAVEGRAPH_{name.upper()}": written(field.get_default(call_default_factory=True))
        for group in Environment.__subclasses__()
        for name, field in group.model_fields.items()
    }
