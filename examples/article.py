"""Agents write an article: one plans, three write side by side, one edits, and a reviewer may send it back.

ARTICLE_MODEL=... python examples/article.py "the tides"                            # in one process
ARTICLE_MODEL=... wavegraph run examples/article.py --input '{"topic": "the tides"}'  # on a cluster
"""

import os
import sys
from typing import Annotated

from pydantic import BaseModel, Field
from pydantic_ai import Agent, UserError
from pydantic_ai.models import infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from wavegraph import END, START, Graph, Node
from wavegraph.agents import Loop

HOW_TO_GET_A_MODEL = """\
This example needs a language model. Choose one:
  a provider's    ARTICLE_MODEL=openai:<model> OPENAI_API_KEY=...  (or any other name that pydantic-ai takes)
  your own        ARTICLE_MODEL=<model> ARTICLE_BASE_URL=http://127.0.0.1:8080/v1  (llama.cpp, Ollama, vLLM)
  a tiny one      make real-model  (fetches it, serves it and runs this example)"""
DRAFTS = 2


def configured_model():
    name, url = os.environ.get("ARTICLE_MODEL"), os.environ.get("ARTICLE_BASE_URL")
    if not name or (name == "test" and not url):  # pydantic-ai's "test" is canned text
        sys.exit(HOW_TO_GET_A_MODEL)
    if url:  # Small models keep to a schema when the server enforces it, and seldom otherwise.
        provider = OpenAIProvider(base_url=url, api_key=os.environ.get("ARTICLE_API_KEY", "none"))
        profile = {"default_structured_output_mode": "native", "supports_json_schema_output": True}
        return OpenAIChatModel(name, provider=provider, profile=profile)
    try:
        return infer_model(name)
    except (UserError, ImportError) as error:
        sys.exit(f"ARTICLE_MODEL={name}: {error}\n\n{HOW_TO_GET_A_MODEL}")


class Review(BaseModel):
    ok: bool
    notes: str = Field(max_length=200)


class Plan(BaseModel):
    angles: list[Annotated[str, Field(max_length=80)]] = Field(min_length=3, max_length=3)


model = configured_model()
settings = {"max_tokens": int(os.environ.get("ARTICLE_MAX_TOKENS", 4000))}


def loop(instructions, output_type=str):
    return Loop(Agent(model, instructions=instructions, output_type=output_type, model_settings=settings))


planner = loop("Plan a short article. Give three different angles on the topic, a few words each.", Plan)
writer = loop("Write one short paragraph on the topic, from the given angle.")
editor = loop("Join the paragraphs into one short article. Reply with the article alone.")
reviewer = loop("Say whether the article is fit to publish, and in one sentence what should change.", Review)


def edit_prompt(state):
    if "review" in state:
        return f"{state['article']}\n\nRevise this. The reviewer says: {state['review']['notes']}"
    return "\n\n".join(state[f"para_{letter}"] for letter in "abc")


def verdict(state, ctx):
    return "pass" if state["review"]["ok"] else "again" if ctx.visit < DRAFTS else "give up"


patient = Node(retries=3, backoff=2)
article = Graph("article")
article.node("plan", planner.as_node("Topic: {topic}"), patient).edge(START, "plan")
for index, letter in enumerate("abc"):
    prompt = f"Topic: {{topic}}\nAngle: {{plan.angles[{index}]}}"
    article.node(f"write_{letter}", writer.as_node(prompt, key=f"para_{letter}"), patient)
    article.edge("plan", f"write_{letter}").edge(f"write_{letter}", "edit")
article.node("edit", editor.as_node(edit_prompt, key="article"), patient).edge("edit", "review")
article.node("review", reviewer.as_node("{article}"), patient)
article.router("review", verdict, {"pass": END, "again": "edit", "give up": END})

if __name__ == "__main__":
    result = article.run({"topic": " ".join(sys.argv[1:]) or "the tides"})
    if result["_status"] != "done":
        sys.exit("\n".join(f"{node}: {error}" for node, error in result["errors"].items()))
    print(result["article"])
    if not result["review"]["ok"]:
        print(f"The reviewer still objects: {result['review']['notes']}", file=sys.stderr)
