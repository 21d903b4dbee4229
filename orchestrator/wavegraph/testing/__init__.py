"""For testing your own graphs. `wavegraph.testing.fixtures` offers the same as pytest fixtures."""

from wavegraph.testing.crashes import CrashReport, CrashTestFailed, crash_test
from wavegraph.testing.scripts import run_graph
from wavegraph.testing.stubs import stubbed

__all__ = ["CrashReport", "CrashTestFailed", "crash_test", "run_graph", "stubbed"]
