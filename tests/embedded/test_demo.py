import os
import re
import textwrap

import pytest

from tests.embedded.commands import wavegraph
from wavegraph import InvalidInput, NodeStartEvent, NodeStreamEvent
from wavegraph.embedded.demo import sources
from wavegraph.embedded.demo.audit import tally
from wavegraph.embedded.demo.graph import survey

COPIED = "def {}(x):\n" + "    x += 1\n" * 5


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())


def surveyed(folder, **options):
    result = survey.run(sources.find_sources(folder), **options)
    assert (result["_status"], result["errors"]) == ("done", {})
    return result


def confirmed(result, topic):
    pairs = zip(result[topic], result["verdicts"][topic], strict=False)
    return [suspect["claim"] for suspect, verdict in pairs if verdict is None]


def test_even_the_smallest_run_loses_its_coordinator_in_mid_wave_and_repeats_nothing(tmp_path):
    write(tmp_path, celery="def broken(:\n", wavegraph="def _idle():\n    pass\n")

    done = wavegraph("demo", ".", cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    order = r"▶ parse.*SIGKILL .*?pid (\d+).*new coordinator \(pid (\d+).*■ parse.*--accept--> report.*╚═ done"
    killed, replacement = re.search(order, done.stderr, re.DOTALL).groups()
    assert killed != replacement
    assert "celery.py: line 1" in done.stdout and "wavegraph.py:1  _idle()" in done.stdout
    assert re.search(r"parse +1 visit \+ 2 items +3 +1\n", done.stdout)
    assert done.stdout.endswith("no visit ran twice.\n")


@pytest.mark.parametrize("kind", [NodeStartEvent, NodeStreamEvent])
def test_the_audit_notices_a_second_start(kind, tmp_path):
    write(tmp_path, a="")
    events = []
    surveyed(tmp_path, plugins=[events.append])
    again = next(event for event in events if isinstance(event, kind))

    assert all(each.is_once_each for each in tally(events).values())
    assert [node for node, each in tally([*events, again]).items() if not each.is_once_each] == [again.node]


def test_each_analysis_finds_its_fault_and_review_dismisses_its_lookalike(tmp_path):
    deep = "".join(f"{'    ' * level}if x > {level} and x:\n" for level in range(1, 7)) + " " * 28 + "pass\n"
    flat = "    if x: pass\n" + "    elif x: pass\n" * 20
    package = tmp_path / "shop"
    package.mkdir()
    write(
        package,
        __init__="from . import a",
        a="from . import b\nimport shop.c\n" + COPIED.format("one"),
        b="from .a import one\n" + COPIED.format("two"),
        c="def later():\n    from shop import a\n",
        tangled=f"def deep(x):\n{deep}def flat(x):\n{flat}",
        careless="""
            def _idle(): pass
            def _called(): pass
            def _on_start(): pass
            try: globals()["_on_" + "start"]()
            except Exception: pass
            try:
                _called()
                _called()
            except BaseException: raise
        """,
    )

    result = surveyed(tmp_path)

    assert confirmed(result, "tangles") == ["deep() has 13 paths in 7 lines"]
    assert confirmed(result, "copies") == ["one(): the same 5 lines, 2 times"]
    assert confirmed(result, "cycles") == ["shop.a and shop.b import each other"]
    assert confirmed(result, "unused") == ["_idle(), 1 line"]
    assert confirmed(result, "swallowed") == ["hides any error in 1 line"]
    assert [len(result[topic]) for topic in ("tangles", "cycles", "unused", "swallowed")] == [2, 2, 2, 2]


def test_another_lap_replaces_what_review_dismissed(tmp_path):
    hooks = "".join(f"@register\ndef _hook{number}():\n    pass\n    pass\n" for number in range(4))
    write(tmp_path, a=f"{hooks}def _idle():\n    pass\n")

    result = surveyed(tmp_path)

    assert result["_path"][-5:] == ["shortlist", "review", "shortlist", "review", "report"]
    assert "  a.py:17  _idle(), 1 line" in result["report"]


def test_what_python_reads_is_surveyed_and_the_rest_is_reported(tmp_path):
    write(
        tmp_path,
        bom=b"\xef\xbb\xbfdef _bom(): pass\r\n",
        latin=b"# coding: latin-1\ndef _caf\xe9(): pass\n",
        escape=b"x = '\\d'\n",
        empty=b"",
        undeclared=b"\n\nx = '\xe9'\n",
        unknown=b"# coding: klingon\n",
        not_text=b"# coding: hex\n",
        utf16="x = 1".encode("utf-16"),
        nul=b"x = 1\0",
        brackets=b"x = " + b"(" * 5_000,
        chain=b"x = " + b"-" * 100_000 + b"1",
        huge=b"#" * (2 * 2**20 + 1),
    )
    write(tmp_path, **{"\x1b[2Jname": b"("})
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop.py").symlink_to("loop.py")
    (tmp_path / "dangling.py").symlink_to("nowhere")
    (tmp_path / "again").symlink_to(tmp_path)

    report = surveyed(tmp_path)["report"]

    assert report[0].endswith("4 files, 4 lines, 2 functions")
    assert any("_café()" in line for line in report)
    unread = {line.split(".py: ")[0].strip() for line in report[report.index("Could not be read (12)") + 1 :]}
    assert unread == {
        *("undeclared", "unknown", "not_text", "utf16", "nul", "brackets", "chain", "huge"),
        *("\\x1b[2Jname", "pipe", "loop", "dangling"),
    }


def test_environments_and_hidden_folders_are_left_out(tmp_path):
    for name in ("env", ".git", "src"):
        (tmp_path / name).mkdir()
        write(tmp_path / name, a="")
    (tmp_path / "env/pyvenv.cfg").touch()

    assert sources.find_sources(tmp_path)["files"] == ["src/a.py"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("empty", "no .py file"), ("emptty", "Did you mean"), ("a.py", "not a folder"), (".", "more than 1 ")],
)
def test_a_folder_that_cannot_be_surveyed_is_refused(name, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_FILES", 1)
    (tmp_path / "empty").mkdir()
    write(tmp_path, a="", b="")

    with pytest.raises(InvalidInput, match=expected):
        sources.find_sources(tmp_path / name)
