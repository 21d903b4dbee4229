"""The agent, and the graph of one turn. A conversation is a series of its runs."""

import json
from dataclasses import dataclass

from pydantic_ai import Agent, ModelRetry, RunContext, UsageLimits
from pydantic_ai.capabilities import ProcessHistory

from assistant import library, notebook
from assistant.models import chosen_model, scripted_researcher
from wavegraph import START, Cache, Graph
from wavegraph.agents import Loop

TURNS_TO_SEND = 20


@dataclass
class Deps:
    key: str
    """The same however often this turn's agent starts."""
    found: dict


def latest_turns(messages):
    """The model is sent only these, and the series keeps them all. A cut at a prompt parts no call from its result."""
    prompts = [at for at, each in enumerate(messages) if each.parts and each.parts[0].part_kind == "user-prompt"]
    return messages[prompts[-TURNS_TO_SEND] :] if len(prompts) > TURNS_TO_SEND else messages


researcher = Agent(
    chosen_model(scripted_researcher),
    instructions="Answer questions about wavegraph and the user's file, briefly and in plain text. Read a section of "
    "the manual before you answer from it, and name it. Save a note only when you are asked to.",
    deps_type=Deps,
    capabilities=[ProcessHistory(latest_turns)],
)


@researcher.instructions
def what_was_found(ctx: RunContext[Deps]) -> str:
    """Instructions are not kept in the history, so this is sent in its own turn only."""
    found = json.dumps(ctx.deps.found)
    return f"These titles of the manual and passages of the file match. If none fits, search.\n{found}"


@researcher.tool_plain
def search(query: str) -> list[str]:
    """Find the titles of the manual's sections that best match some keywords."""
    return library.best_titles(query)


@researcher.tool_plain
def read(title: str) -> str:
    """Read the section with this title."""
    if title not in library.SECTIONS:
        raise ModelRetry("There is no such section. Use a title exactly as `search` gave it.")
    return library.SECTIONS[title]


@researcher.tool(requires_approval=True)
def save_note(ctx: RunContext[Deps], title: str, text: str) -> str:
    """Add a note to the team's notebook, which goes into the nightly digest."""
    notebook.add(title, text, key=f"{ctx.deps.key}/{ctx.tool_call_id}")
    return f"Saved “{title}” in the notebook."


def announce(state, ctx):
    """A stream token shows no state, so this tells the user's other tabs what was asked."""
    ctx.emit({"type": "prompt", "text": state["text"], "file": state.get("attached")})


def look_in_manual(state):
    return {"titles": library.best_titles(state["text"])}


def look_in_file(state, ctx):
    if "file" not in state:
        return {"passages": []}
    with ctx.open(state["file"]) as file:
        return {"passages": library.best_passages(file.read().decode(errors="replace"), state["text"])}


def deps(state, ctx):
    return Deps(ctx.idempotency_key, {"titles": state["titles"], "passages": state["passages"]})


def record(state, ctx):
    turn = {"id": ctx.run_id, "text": state["text"], "file": state.get("attached"), "reply": state["reply"]}
    return {"turns": [turn]}


loop = Loop(researcher, usage_limits=UsageLimits(request_limit=12))
reply = loop.as_node("{text}", history="messages", deps=deps)

# `messages` is what the model remembers, and `turns` is what the person sees when they come back. `file` is the
# Blob that was attached last, so later messages can ask about it too.
chat = Graph("chat", reducers={"messages": "append", "turns": "append"}, carry=["messages", "turns", "file"])
chat.node("announce", announce).node("reply", reply, retries=3).node("record", record)
# All users share the lookups in the manual. Those in a file name the file, so no other user gets them.
chat.node("look_in_manual", look_in_manual, cache=Cache(keys=["text"], ttl=3_600))
chat.node("look_in_file", look_in_file, cache=Cache(keys=["text", "file"], ttl=3_600))
for first in ("announce", "look_in_manual", "look_in_file"):
    chat.edge(START, first).edge(first, "reply")
chat.edge("reply", "record")
