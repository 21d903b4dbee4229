"""pydantic-ai agents as nodes, which carry on from the very call where they stopped."""

from wavegraph.extras import needing

with needing("agents"):
    import pydantic_ai

from wavegraph.agents.loop import Loop

pydantic_ai.BANNER_ENABLED = False  # it would break into the trace, and it goes online to look for a newer release

__all__ = ["Loop"]
