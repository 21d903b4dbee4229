"""Inputs that the state model would accept, though not as their author meant."""

import re

import pytest
from django.utils.text import format_lazy
from pydantic import AliasChoices, AliasPath, BaseModel, Field, SecretStr

from wavegraph import START, Graph, InvalidInput, WavegraphWarning


class Line(BaseModel):
    gift_note: str = Field("", validation_alias=AliasChoices("giftNote", AliasPath("gift", "note")))
    pin: SecretStr | None = None


class Order(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")
    lines: list[Line] = []
    by_id: dict[int, Line] = {}
    token: SecretStr | None = None


LAZY = format_lazy("{} items", 2)
typed = Graph("typed", state=Order).node("n", lambda state: None).edge(START, "n")
lazy = Graph("lazy").node("n", lambda state: {"returned": [LAZY]}).edge(START, "n")


@pytest.mark.parametrize(
    ("state", "path", "field"),
    [
        ({"dryRun": True}, "dryRun", "dry_run"),
        ({"lines": [{}, {"giftNote": "hi"}]}, "lines[1].giftNote", "gift_note"),
        ({"by_id": {"7": {"gift": {"note": "hi"}}}}, ".gift", "gift_note"),
    ],
)
def test_an_alias_is_refused_with_the_name_of_its_field(driver, state, path, field):
    with pytest.raises(InvalidInput, match=f"{re.escape(path)}, which is an alias.*'{field}'"):
        driver.run(typed, state)


@pytest.mark.filterwarnings("error::wavegraph.WavegraphWarning")
def test_an_instance_that_was_built_from_aliases_is_taken(driver):
    result = driver.run(typed, Order.model_validate({"dryRun": True, "lines": [{"giftNote": "hi"}]}))

    assert (result["dry_run"], result["lines"][0]["gift_note"]) == (True, "hi")


@pytest.mark.parametrize(
    ("state", "path"), [({"token": "hunter22"}, "token"), ({"lines": [{"pin": "1234"}]}, "lines[0].pin")]
)
def test_plain_text_for_a_secret_draws_a_warning(driver, state, path):
    with pytest.warns(WavegraphWarning, match=f"the secret {re.escape(path)} as plain text.*private key"):
        driver.run(typed, state)


def test_a_lazy_string_is_text(driver):
    result = driver.run(lazy, {"given": LAZY})

    assert (result["given"], result["returned"]) == ("2 items", ["2 items"])
