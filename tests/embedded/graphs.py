"""The graphs that these tests serve."""

import os
import subprocess

from pydantic import BaseModel

from tests.support.ledger import Ledger
from wavegraph import START, Graph

print("printed on import")


def greet(state):
    print("printed by a node")
    return {"greeting": f"hello {state['name']}", "_secret": "hidden", "parent": os.getppid()}


def hold(state):
    """Starts a process of its own, as nodes do, and waits for the test."""
    ledger = Ledger.of(state)
    ledger.note("hold", subprocess.Popen(["sleep", "600"]).pid)
    ledger.pass_through("hold")
    return {"held": True}


class Named(BaseModel):
    name: str


hello = Graph("hello").node("greet", greet).edge(START, "greet")
typed = Graph("typed", state=Named).node("nothing", lambda state: None).edge(START, "nothing")
held = Graph("held").node("first", lambda state: {"calls": Ledger.of(state).note("first")}).node("hold", hold)
held.edge(START, "first").edge("first", "hold")
