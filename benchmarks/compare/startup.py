"""The wall time of a fresh process, with the interpreter's own start included."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.compare.options import Options
from benchmarks.compare.table import milliseconds, print_table, spread, verdict

COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "import wavegraph": [sys.executable, "-c", "import wavegraph"],
    "from wavegraph import Graph": [sys.executable, "-c", "from wavegraph import Graph"],
    "wavegraph --help": [Path(sys.executable).with_name("wavegraph"), "--help"],
}
MOST_MS = {"import wavegraph": 200, "wavegraph --help": 400}


def startup(options: Options) -> None:
    rounds = 3 * options.rounds
    with tempfile.TemporaryDirectory() as cache:  # the warm-up leaves bytecode there, as an installer would
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        _warm_up, *taken = [{name: _seconds(each, env) for name, each in COMMANDS.items()} for _ in range(1 + rounds)]
    rows = []
    for name in COMMANDS:
        times = [each[name] for each in taken]
        target = verdict(1000 * median(times), MOST_MS[name]) if name in MOST_MS else ""
        rows.append({"command": name, "ms": milliseconds(median(times)), "range": spread(times), "target": target})
    print_table(f"a fresh process, median of {rounds}", rows)


def _seconds(command: list, env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
