"""Each night, an agent sums up the notes of the last day."""

from datetime import timedelta

from pydantic_ai import Agent

from assistant import notebook
from assistant.models import chosen_model, scripted_editor
from wavegraph import END, START, Graph
from wavegraph.agents import Loop


def collect(state, ctx):
    # By the time that it was due, and not by the clock, so that a late run still covers its own day.
    notes = notebook.between(ctx.scheduled_for - timedelta(days=1), ctx.scheduled_for)
    return {"notes": notes, "digest": "No notes were saved."}


editor = Agent(chosen_model(scripted_editor), instructions="Sum up these notes for the team in three sentences.")

digest = Graph("digest").node("collect", collect).edge(START, "collect")
digest.node("write", Loop(editor).as_node("{notes}", key="digest"), retries=3)
digest.router("collect", lambda state: bool(state["notes"]), {True: "write", False: END})
digest.schedule("nightly", cron="0 2 * * *", tz="UTC", catch_up=timedelta(hours=12))
