"""For testing your own graphs. `wavegraph.testing.fixtures` offers the same as pytest fixtures."""

from wavegraph.testing.crashes import CrashReport, CrashTestFailed, crash_test
from wavegraph.testing.scripts import NO_ANSWER, run_graph
from wavegraph.testing.stubs import stubbed

__all__ = ["NO_ANSWER", "CrashReport", "CrashTestFailed", "crash_test", "run_graph", "stubbed"]
