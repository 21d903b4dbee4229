import io
import json
import sys

import pytest

from wavegraph.cli import main

ARTICLE = "plan → a, b, c -> edit -> review\nreview --fail--> edit\nreview --pass--> END\n"
WAVES = [["plan"], ["a", "b", "c"], ["edit"], ["review"]]


@pytest.fixture
def plan(monkeypatch, capsys, tmp_path):
    def run(*arguments, stdin=ARTICLE):
        monkeypatch.setattr(sys, "argv", ["wavegraph", "plan", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    return run


def test_the_whole_report(plan):
    assert plan("-", "--route", "review=fail, pass", "--time", "a=49,b=40s", "--time", "c=29") == (
        0,
        """wave 1  plan
wave 2  a, b, c  [49 s, slowest: a]
wave 3  edit
wave 4  review
        review --fail--> edit
wave 5  edit
wave 6  review
        review --pass--> END

done after 6 waves and 8 visits
49 s in waves, against 118 s in sequence (2.4 times as fast).
Waves take 1.00 times the critical path's 49 s: plan -> a -> edit -> review -> edit -> review.
Counted as 0 s: 'plan', 'edit' and 'review'.
""",
        "",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_it_was_saved(plan, tmp_path, encoding):
    (tmp_path / "article").write_text(ARTICLE, encoding=encoding, newline="\r\n")

    assert json.loads(plan("article", "--json")[1])["waves"] == WAVES


def test_a_python_graph_is_not_run(plan, tmp_path):
    (tmp_path / "planned_flow.py").write_text(
        "from wavegraph import *\nprint('importing')\ng = Graph('g').node('a', lambda s: 1 / 0).edge(START, 'a')"
    )

    for target in ("planned_flow:g", "planned_flow.py"):
        assert json.loads(plan(target, "--json")[1])["status"] == "done"


def test_a_drawing_can_be_planned(plan):
    assert plan("-", stdin=plan("-", "--mermaid")[1]) == plan("-")


def test_only_strict_fails_for_a_warning(plan):
    text = "START -> a\nlost -> END"
    code, _, warnings = plan("-", "--strict", stdin=text)

    assert (code, warnings) == (1, "warning: nothing leads from START to 'lost', so it never runs\n")
    assert plan("-", stdin=text)[0] == plan("-", "--strict")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["typo.txt"], "typo.txt: line 2: expected an arrow"),
        (["tpyo.txt"], "there is no file tpyo.txt. Did you mean 'typo.txt'?"),
        (["old.txt"], "old.txt: line 2 is not UTF-8"),
        (["no_such_flow:g"], "no such module"),
        (["-", "--route", "review"], "--route takes a node and its labels"),
        (["-", "--time", "a=1,5"], "--time takes a node and its seconds"),
        (["-", "--time", "a=-1"], "--time takes a node and its seconds"),
        (["-", "--json", "--mermaid"], "Choose one"),
    ],
)
def test_a_mistake_gets_a_message(plan, tmp_path, arguments, problem):
    (tmp_path / "typo.txt").write_text("a -> b\nb > c")
    (tmp_path / "old.txt").write_text("a -> b\nb -> café", encoding="cp1252")

    code, output, errors = plan(*arguments)

    assert (code, output) == (2, "")
    assert problem in errors


def test_labels_that_no_visit_took_are_named(plan):
    _, out, _ = plan("-", "--route", "review=pass,fail")

    assert "Left over from --route: 'fail', since 'review' had no visit for that." in out


def test_a_text_is_told_how_to_set_the_join_that_mends_it(plan):
    text = "sort --x--> a\nsort --y--> b\na, b -> reply\n"

    comment = plan("-", stdin=text)[2].split("`")[1].replace("NODE", "reply")

    assert plan("-", "--strict", stdin=text + comment)[::2] == (0, "")


CHAT = """
import operator
from typing import Annotated
from pydantic import create_model
from wavegraph import START, Graph

chat = Graph("chat", state=create_model("Chat", messages=Annotated[list, operator.add])).node("n").edge(START, "n")
"""


def test_a_reducer_in_an_annotation_draws_the_warning_that_check_gives(plan, tmp_path):
    (tmp_path / "annotated_chat.py").write_text(CHAT)

    code, out, err = plan("annotated_chat.py", "--json", "--strict")

    assert (code, [warning["kind"] for warning in json.loads(out)["warnings"]]) == (1, ["reducer"])
    assert "warning: Chat.messages is annotated with the function 'add'" in err
