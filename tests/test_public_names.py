"""What is listed here is promised to every later release. Add to it on purpose, and never take away."""

import subprocess
import sys
from importlib import import_module

import pytest
import typer.main

import wavegraph
from wavegraph import exceptions
from wavegraph.cli.app import app

NAMES = {
    "wavegraph": """
        AsyncClient AsyncRun Check CheckpointConflictError CheckpointError Client ConfigurationError ConsoleTrace
        Context DamagedRecord DoNotRetry END Explanation Finding Fleet Graph GraphEndEvent GraphError GraphInfo
        GraphMigrateEvent GraphNode GraphStartEvent GraphStreamEvent Interrupt InterruptAlreadyResolved
        InterruptException InvalidInput Limit MapProgressEvent Node NodeEndEvent NodeErrorEvent NodeInterruptEvent
        NodeStartEvent NodeStreamEvent Page QueueInfo RedisUnavailable ResultTimeout RouteEvent Run RunConflict
        RunSummary Runner START StateCollision SuperstepEndEvent SuperstepStartEvent UnknownGraph UnknownInterrupt
        UnknownRun Usage WaveSummary WavegraphError WavegraphWarning WorkerInfo exceptions on_worker_start
        request_human_input
    """,
    "wavegraph.agents": """Loop""",
    "wavegraph.checkpoints": """
        Checkpoint Checkpointer FileCheckpointer MemoryCheckpointer PostgresCheckpointer RedisCheckpointer
        S3Checkpointer checkpointer_at
    """,
    "wavegraph.testing": """CrashReport CrashTestFailed crash_test run_graph stubbed""",
    "wavegraph.web": """create_app""",
}
COMMANDS = """
    answer cancel coordinator delete demo dev doctor explain export fork health history migrate plan questions retry
    run runs serve status submit watch worker workers
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_module_exports_exactly_these_names(name):
    module = import_module(name)

    assert sorted(module.__all__) == NAMES[name].split()
    assert all(hasattr(module, each) for each in module.__all__)


def test_these_are_the_commands():
    assert sorted(typer.main.get_command(app).commands) == COMMANDS.split()


def test_every_exception_is_exported_at_the_top():
    classes = [value for value in vars(exceptions).values() if isinstance(value, type)]

    assert [each for each in classes if getattr(wavegraph, each.__name__, None) is not each] == []
    assert {each.__name__ for each in classes if not issubclass(each, wavegraph.WavegraphError)} == {
        "InterruptException",
        "WavegraphWarning",
    }


@pytest.mark.parametrize(
    ("names", "unwanted"),
    [("Graph, Runner", {"redis", "rich", "psycopg", "boto3"}), ("Client", set())],
)
def test_importing_loads_no_celery_web_or_model_library(names, unwanted):
    code = f"import sys; from wavegraph import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert set(loaded) & {"celery", "kombu", "fastapi", "pydantic_ai", *unwanted} == set()
