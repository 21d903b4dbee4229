"""The `wavegraph` command. Data goes to stdout; progress and errors go to stderr."""

from wavegraph.cli.app import main

__all__ = ["main"]
