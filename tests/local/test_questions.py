"""Answers that fit a type's JSON Schema but not the type, and schemas that are neither."""

import pytest
from pydantic import BaseModel, model_validator

from tests.support.drivers import LocalDriver
from wavegraph import START, Graph, InterruptAlreadyResolved


class Verdict(BaseModel):
    ok: bool
    why: str = ""

    @model_validator(mode="after")
    def has_a_reason(self):
        if not (self.ok or self.why):
            raise ValueError("say why not")
        return self


def asking(**options):
    return Graph("asking").ask("review", "Well?", key="verdict", **options).edge(START, "review")


strict = asking(schema=Verdict)


def question(result):
    [only] = result["_interrupts"]
    return only


def test_an_answer_that_a_validator_refuses_is_asked_for_again(driver):
    first = question(driver.run(strict))
    second = question(driver.answer(first["id"], {"ok": False}))

    assert second["question"] == "Well? (The last answer was refused: Value error, say why not)"
    assert (first["refusal"], second["refusal"]) == (None, "Value error, say why not")
    with pytest.raises(InterruptAlreadyResolved):
        driver.answer(first["id"], {"ok": True})
    done = driver.answer(second["id"], {"ok": False, "why": "dull"})
    assert (done["verdict"], done["_path"]) == ({"ok": False, "why": "dull"}, ["review"])


def test_a_program_that_keeps_giving_that_answer_fails_the_node(tmp_path):
    driver = LocalDriver(tmp_path)
    result = driver.run(strict)
    for _ in range(10):
        result = driver.answer(question(result)["id"], {"ok": False})

    assert "10 answers to 'Well?' did not fit" in result["errors"]["review"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": Verdict, "timeout": 1, "default": {"ok": False}}, "InvalidInput: the default does not fit"),
        ({"schema": ["yes", "no"]}, "For a choice, write Literal"),
        ({"schema": "yes or no"}, "schema must be a JSON Schema or a type"),
        ({"schema": Graph}, "schema must be a JSON Schema or a type"),
    ],
)
def test_a_schema_or_a_default_that_cannot_work_fails_before_anyone_is_asked(options, message):
    assert message in asking(**options).run({})["errors"]["review"]
