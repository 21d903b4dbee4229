"""Agents that wait for a shared limit. They are apart from the other graphs, since pydantic-ai is slow to import."""

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from wavegraph import START, Graph, Limit
from wavegraph.agents import Loop

loop = Loop(Agent(TestModel()), limit=Limit("model", rate="1/h"))
rationed = Graph("rationed").node("ask", loop.as_node("Hello", key="answer")).edge(START, "ask")
