"""A node that waits for a slow service, as most nodes of an agent's team do."""

import asyncio

from wavegraph import START, Graph


async def call(state, ctx):
    ctx.emit("asking")
    return {"reply": await ctx.astep("ask", asyncio.sleep, state["seconds"], "done")}


waiting = Graph("waiting").node("call", call).edge(START, "call")
