"""The model that ASSISTANT_MODEL names. Without one, a script stands in: it only follows fixed rules."""

import asyncio
import json
import os
import re

from pydantic_ai import ModelResponse, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

SECONDS_A_WORD = 0.05
MOST_WORDS = 60


def chosen_model(script):
    name, url = os.environ.get("ASSISTANT_MODEL"), os.environ.get("ASSISTANT_BASE_URL")
    if not (name and url):
        return name or streaming(script)

    from pydantic_ai.models.openai import OpenAIChatModel  # slow to import
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key=os.environ.get("ASSISTANT_API_KEY", "none"))
    return OpenAIChatModel(name, provider=provider)


def streaming(script):
    """A model that gives what `script(messages)` returns: a tool call, or a text, which comes word by word."""

    async def stream(messages, info):
        said = script(messages)
        if isinstance(said, ToolCallPart):
            yield {0: DeltaToolCall(said.tool_name, said.args_as_json_str())}
            return
        for word in re.findall(r"\S+\s*", said):
            await asyncio.sleep(SECONDS_A_WORD)
            yield word

    return FunctionModel(stream_function=stream, model_name="scripted")


def scripted_researcher(messages):
    *earlier, (prompt, _, results) = turns_in(messages)
    found = json.loads(messages[-1].instructions.splitlines()[-1])
    if "save_note" in results:
        return results["save_note"]
    if "read" in results:
        return quoted(f"“{found['titles'][0]}”", re.sub(r"\]\(.*?\)|[][`*|]|---", "", results["read"]))
    if re.match(r"save\b", prompt, re.IGNORECASE):
        if not earlier:
            return "Ask me something first."
        title, text, _ = earlier[-1]
        return ToolCallPart("save_note", {"title": title, "text": text})
    if re.match(r"what (did|have) i ask", prompt, re.IGNORECASE):
        return f"You asked: {' / '.join(prompt for prompt, _, _ in earlier) or 'nothing yet.'}"
    if found["passages"]:
        return quoted("your file", found["passages"][0])
    return ToolCallPart("read", {"title": found["titles"][0]}) if found["titles"] else "I found nothing."


def quoted(source, text):
    words = text.split()
    return f"From {source}: {' '.join(words[:MOST_WORDS])}{' …' * (len(words) > MOST_WORDS)}"


def scripted_editor(messages):
    [(prompt, _, _)] = turns_in(messages)
    return f"New in the notebook: {' / '.join(note['title'] for note in json.loads(prompt))}"


def turns_in(messages):
    """The prompt of each turn, its answer, and its tools' results by name."""
    turns = []
    for message in messages:
        if isinstance(message, ModelResponse):
            turns[-1][1] = message.text
            continue
        for part in message.parts:
            if part.part_kind == "tool-return":
                turns[-1][2][part.tool_name] = part.content
            elif part.part_kind == "user-prompt" and (not turns or turns[-1][1]):
                turns.append([part.content, None, {}])
    return turns
