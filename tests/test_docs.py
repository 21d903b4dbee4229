"""Every Python sample in the docs runs.

A page's samples make one script, run in an empty folder. A sample that starts with `# name.py` is saved as that file
instead. If the page mentions a client, a cluster is up and its worker serves those files.
"""

import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE

SAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_samples_run(page, cluster, tmp_path):
    script, files = "", []
    for sample in SAMPLE.findall(page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", sample):
            files.append(tmp_path / named[1])
            files[-1].write_text(sample)
        else:
            script += sample
    (tmp_path / "samples.py").write_text(script + "".join(f"import {file.stem}\n" for file in files))
    if files and "Client(" in script:
        cluster.coordinator(wait=False)
        cluster.worker(*files, pool="threads")

    done = subprocess.run(
        [sys.executable, "samples.py"],
        cwd=tmp_path,
        env=clean_environment(**cluster.env),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )

    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )

    assert [target for target in targets if not (page.parent / target).exists()] == []
