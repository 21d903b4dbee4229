"""The agent, and the graph of one turn. A conversation is a series of its runs."""

from pydantic_ai import Agent, ModelRetry, RunContext, UsageLimits
from pydantic_ai.capabilities import ProcessHistory

from assistant import library, notebook
from assistant.models import chosen_model, scripted_researcher
from wavegraph import START, Graph
from wavegraph.agents import Loop

TURNS_TO_SEND = 20


def latest_turns(messages):
    """The model is sent only these, and the series keeps them all. A cut at a prompt parts no call from its result."""
    prompts = [at for at, each in enumerate(messages) if each.parts and each.parts[0].part_kind == "user-prompt"]
    return messages[prompts[-TURNS_TO_SEND] :] if len(prompts) > TURNS_TO_SEND else messages


researcher = Agent(
    chosen_model(scripted_researcher),
    instructions="Answer questions about wavegraph, briefly and in plain text. Search its manual, and read before you "
    "answer. Name the section that you used. Save a note only when you are asked to.",
    deps_type=str,
    capabilities=[ProcessHistory(latest_turns)],
)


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
def save_note(ctx: RunContext[str], title: str, text: str) -> str:
    """Add a note to the team's notebook, which goes into the nightly digest."""
    notebook.add(title, text, key=f"{ctx.deps}/{ctx.tool_call_id}")
    return f"Saved “{title}” in the notebook."


def announce(state, ctx):
    """A stream token shows no state, so this tells the user's other tabs what was asked."""
    ctx.emit({"type": "prompt", "text": state["text"]})


def record(state, ctx):
    return {"turns": [{"id": ctx.run_id, "text": state["text"], "reply": state["reply"]}]}


loop = Loop(researcher, usage_limits=UsageLimits(request_limit=12))
reply = loop.as_node("{text}", history="messages", deps=lambda state, ctx: ctx.idempotency_key)

# `messages` is what the model remembers, and `turns` is what the person sees when they come back.
chat = Graph("chat", reducers={"messages": "append", "turns": "append"}, carry=["messages", "turns"])
chat.node("announce", announce).node("reply", reply, retries=3).node("record", record)
chat.edge(START, "announce").edge("announce", "reply").edge("reply", "record")
