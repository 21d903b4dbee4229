"""The pages of the manual, and the samples on them."""

import re

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def files_on(page):
    """A Python sample that starts with `# name.py` is that file."""
    return {named[1]: sample for sample in samples(page, "python") if (named := re.match(r"# (\w+\.py)\n", sample))}


def each_page_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if samples(page, language)], ids=lambda page: page.name
    )
