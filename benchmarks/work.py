"""A piece of work as every side sees it: a list of waves. It imports no executor, since the peers load it too."""

import base64
import os
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

State = dict[str, int]

VICTIM = "victim"
"""The first attempt at a node of this name hangs, once it has put its process id in the link that `MARKER` names."""
MARKER = "BENCH_MARKER"


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    waves: list[list[str]]
    runs: int = 1
    payload_bytes: int = 0
    """The size of an input that every node reads."""

    def payload(self) -> str:
        return _noise(self.payload_bytes)

    def expected(self) -> State:
        return {name: depth * (1 + self.payload_bytes) for depth, wave in enumerate(self.waves, 1) for name in wave}

    def small(self) -> "Workload":
        waves = [wave[:10] for wave in self.waves[:5]]
        title = f"a small copy of {self.title}"
        return replace(self, name=f"small-{self.name}", title=title, waves=waves, runs=min(self.runs, 5))


def node(name: str, before: int, payload: str = "") -> State:
    """`before` is the output of the last node of the wave before, so a result is right only if the order was."""
    if name == VICTIM:
        with suppress(FileExistsError):
            Path(os.environ[MARKER]).symlink_to(str(os.getpid()))
            time.sleep(600)
    return {name: before + 1 + len(payload)}


@cache
def _noise(size: int) -> str:
    """Hard to compress."""
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[:size]
