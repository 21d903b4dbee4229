"""Every Python sample and transcript in the docs runs, and every link leads somewhere.

A page's samples make one script, run in an empty folder. A sample that starts with `# name.py` is saved as that file
instead. If the page mentions a client, a cluster is up and its worker serves those files.
A file of tests goes to pytest.
"""

import re
import shlex
import subprocess
import sys

import pytest
from typer.main import get_command

from tests.manual.pages import PAGES, each_page_with, files_on, samples
from tests.support.cluster import WAVEGRAPH
from tests.support.processes import clean_environment
from tests.support.waiting import PATIENCE
from wavegraph.cli.app import app

PYTEST = [sys.executable, "-m", "pytest", "-p", "wavegraph.testing.fixtures"]


def output_of(command, folder, **env):
    done = subprocess.run(
        command, cwd=folder, env=clean_environment(**env), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page_with("python")
def test_the_samples_run(page, cluster, tmp_path):
    named = files_on(page)
    script = "".join(sample for sample in samples(page, "python") if sample not in named.values())
    files = [tmp_path / name for name in named]
    for file in files:
        file.write_text(named[file.name])
    (tmp_path / "samples.py").write_text(script + "".join(f"import {file.stem}\n" for file in files))
    if ".put(" in script:
        cluster.env["WAVEGRAPH_BLOBS"] = str(tmp_path / "blobs")
    if files and "Client(" in script:
        cluster.coordinator(wait=False)
        cluster.worker(*files, pool="threads")

    output_of([sys.executable, "samples.py"], tmp_path, **cluster.env)
    if any(file.name.startswith("test_") for file in files):
        output_of(PYTEST, tmp_path)


@each_page_with("console")
def test_the_transcripts_are_true(page, tmp_path):
    """A `cat` gives the file that the commands after it read."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(samples(page, "console")), re.MULTILINE):
        program, *arguments = shlex.split(command)
        if program == "cat":
            (tmp_path / arguments[0]).write_text(shown)
        else:
            assert output_of([*WAVEGRAPH, *arguments], tmp_path) == shown


@each_page_with("sh")
def test_the_commands_parse(page):
    """Those inside a `docker` line too, which test_shell.py cannot type."""
    for line in re.findall(r"(?:^| )wavegraph (?!-)(.*)", "".join(samples(page, "sh")), re.MULTILINE):
        name, *arguments = (word for word in shlex.split(line, comments=True) if word != "&")

        assert get_command(app).commands[name].make_context(name, arguments).args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", re.sub(r"`.*?`", "", prose(page))):
        target = page.parent / path if path else page

        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_no_sample_is_in_a_language_that_no_test_reads():
    """`text` is a picture or an output. Those after it are in tests/page, tests/ops and tests/archive."""
    fences = (fence for page in PAGES for fence in re.findall(r"^```(\w+)", page.read_text(), re.MULTILINE))

    assert set(fences) == {"python", "console", "sh", "text", "js", "promql", "json", "nginx", "sql"}
