import pytest

from tests.client.helpers import at_rest
from wavegraph.cli.prompts import interpret

TEXT, YES_OR_NO = {"type": "string"}, {"type": "boolean"}


@pytest.mark.parametrize(
    ("typed", "schema", "value"),
    [
        ("Yes", YES_OR_NO, True),
        ("n", {"anyOf": [YES_OR_NO, {"type": "null"}]}, False),
        ("yes", {"type": ["boolean", "object"]}, True),
        ("42", TEXT, "42"),
        ('"42"', TEXT, "42"),
        ("[draft] fine", TEXT, "[draft] fine"),
        ("42", {"type": "integer"}, 42),
        ("1", {"enum": ["1", "2"]}, "1"),
        ("1", {"enum": [1, 2]}, 1),
        ("null", None, None),
        ("looks fine", None, "looks fine"),
        ('{"a": 1}', None, {"a": 1}),
    ],
)
def test_what_is_typed_is_read_by_the_schema(typed, schema, value):
    assert repr(interpret(typed, schema)) == repr(value)


def test_an_answer_as_an_argument_is_taken_once(wavegraph, client):
    run = at_rest(client, "approval", {"title": "Tides"})

    assert "does not fit its schema" in wavegraph("answer", run.id, "perhaps").err
    assert "no terminal to prompt on" in wavegraph("answer", run.id).err
    assert wavegraph("answer", run.id, "no", "--by", "ops", "--wait").json["ok"] is False
    assert "is done, and has no open question" in wavegraph("answer", run.id, "yes").err


def test_one_of_several_questions_must_be_named(wavegraph, client):
    run = at_rest(client, "pair")
    listed = wavegraph("questions", "--json", "--limit", 1000).json["questions"]
    ids = {each["node"]: each["id"] for each in listed if each["run_id"] == run.id}

    assert f"{ids['name']}  name" in wavegraph("questions", "--limit", 1000).out
    assert "Choose one with --question" in wavegraph("answer", run.id, "7").err
    assert wavegraph("answer", run.id, "7", "--question", ids["name"]).code == 0
    assert "no longer open" in wavegraph("answer", run.id, "8", "--question", ids["name"]).err
    result = wavegraph("answer", run.id, "-", "--wait", stdin=b"7").json
    assert (result["name"], result["age"]) == ("7", 7)


def test_a_terminal_prompts_field_by_field_until_the_answer_fits(wavegraph, client):
    run = at_rest(client, "review")

    done = wavegraph("answer", run.id, "--wait", typed="approve\nmany\n\nreject\n\n2\nToo long.\n")

    assert done.json["verdict"] == {"choice": "reject", "stars": 2, "note": "Too long."}
    assert "review asks: Well?" in done.err
    assert "choice [approve/reject]:   stars [whole number]:   note [text, optional]: " in done.err
    assert "stars: 'many' is not of type 'integer'" in done.err


def test_a_terminal_prompts_for_each_question_and_may_be_left(wavegraph, client):
    run = at_rest(client, "survey", {"items": ["a", "b"]})
    _, second = run.interrupts()

    assert wavegraph("answer", run.id, typed="fine\n").code != 0

    assert run.interrupts() == [second]
