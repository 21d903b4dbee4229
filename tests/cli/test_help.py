import re
import subprocess
import sys

from typer.main import get_command

from wavegraph.cli.app import app

HELP = """
import sys
before = set(sys.modules)
from wavegraph.cli import main
try:
    main()
finally:
    print(*set(sys.modules) - before, file=sys.stderr)
"""


def show_help():
    done = subprocess.run([sys.executable, "-c", HELP, "--help"], capture_output=True, text=True, check=True)
    return done.stdout, set(done.stderr.split())


def test_help_loads_only_the_commands_and_typer():
    _, loaded = show_help()
    ours = {name for name in loaded if name.startswith("wavegraph") and not name.startswith("wavegraph.cli")}

    assert ours == {"wavegraph", "wavegraph.exceptions", "wavegraph.model", "wavegraph.model.text"}
    assert loaded & {"asyncio", "celery", "pydantic", "redis", "rich"} == set()


def test_help_lists_every_command_under_a_heading():
    text, _ = show_help()

    assert re.findall(r"^  ([a-z][a-z-]*)  +[A-Z]", text, re.MULTILINE) == list(get_command(app).commands)
    assert "\nAct on runs:\n  submit " in text
