"""Loops against a server that fails as real ones do, through the real client."""

import pytest
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.models.fallback import FallbackModel

from tests.agents.provider import Provider
from tests.agents.scripts import graph_of, standing_stream, texts
from tests.support.drivers import LocalDriver
from wavegraph.model.rows import Usage

KEY = "sk-made-up-for-this-test"


@pytest.fixture
def run(tmp_path, ledger):
    def run(agent, **options):
        driver = LocalDriver(tmp_path)
        return driver, driver.run(graph_of("provided", agent, **options), {"ledger": str(ledger)})

    return run


def look(ctx: RunContext):
    return f"look {ctx.deps.note('look')}"


def test_429_500_and_half_a_stream_are_survived(run, ledger):
    replies = [429, 500, {"tool": "look"}, 429, 429, 429, 500, 500, 500, "torn", "cut", "A whole answer."]
    with Provider.replying(*replies) as provider:
        driver, result = run(Agent(provider.model(), tools=[look]), retries=4)

    assert (result["answer"], result["errors"]) == ("A whole answer.", {})
    assert len(provider.requests) == len(replies)
    assert ledger.count("look") == 1
    assert provider.requests[-1]["messages"] == provider.requests[3]["messages"]
    assert texts(standing_stream(driver.events)) == ["A whole answer."]
    assert driver.events[-1].usage == Usage(model_calls=2, tool_calls=1, input_tokens=14, output_tokens=6)


def test_a_stream_that_just_stops_is_not_taken_for_an_answer(run):
    with Provider.replying("cut") as provider:
        _, result = run(Agent(provider.model()))

    assert "stream=False" in result["errors"]["ask"]


def test_without_streaming_the_answer_is_one_event(run):
    with Provider.replying("At once.") as provider:
        driver, result = run(Agent(provider.model()), loop={"stream": False})

    assert not provider.requests[0].get("stream")
    assert [data["text"] for data in standing_stream(driver.events)] == [result["answer"]] == ["At once."]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: FallbackModel(model)], ids=["plain", "fallback"])
def test_a_key_that_the_provider_quotes_reaches_no_record(run, wrap):
    with Provider.replying(401) as provider:
        driver, _ = run(Agent(wrap(provider.model(KEY))))

    stored = driver.checkpoint.read_text() + repr(driver.events)
    assert "no luck with Bearer [private]" in stored
    assert KEY not in stored


def test_a_key_from_the_environment_that_a_tool_quotes_reaches_no_record(run, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", KEY)

    def search(ctx: RunContext):
        raise (ModelRetry if ctx.deps.note("search") == 1 else OSError)(f"cannot get /find?key={KEY}")

    with Provider.replying({"tool": "search"}, {"tool": "search"}) as provider:
        driver, result = run(Agent(provider.model(), tools=[search]))

    assert result["errors"]["ask"] == "OSError: cannot get /find?key=[private]"
    assert KEY not in driver.checkpoint.read_text() + repr(driver.events) + repr(provider.requests)
