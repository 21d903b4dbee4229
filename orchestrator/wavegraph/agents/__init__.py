"""pydantic-ai agents as nodes, which carry on from the very call where they stopped."""

from wavegraph.exceptions import ConfigurationError

try:
    import pydantic_ai
except ModuleNotFoundError as error:
    raise ConfigurationError(f"wavegraph.agents needs {error.name}: pip install 'wavegraph[agents]'") from error

from wavegraph.agents.loop import Loop

pydantic_ai.BANNER_ENABLED = False  # it would break into the trace, and it goes online to look for a newer release

__all__ = ["Loop"]
