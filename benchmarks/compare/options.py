"""What to measure, and on which sides."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.compare.setups import Setup
from benchmarks.work import Workload
from benchmarks.workloads import WORKLOADS

SIDES = ["wavegraph", "release", "chords", "task", "restate", "temporal", "dbos", "langgraph", "prefect"]


@dataclass(frozen=True)
class Options:
    sections: list[str]
    sides: list[str]
    only: list[str]
    rounds: int
    appendfsync: str
    nodes: str
    rate: int
    small: bool

    def chosen(self, setups: Mapping[str, Setup]) -> dict[str, Setup]:
        """What follows a comma in a side's name only tells its set-ups apart."""
        return {name: setup for name, setup in setups.items() if name.partition(",")[0] in self.sides}

    def workloads(self, workloads: Sequence[Workload]) -> list[Workload]:
        return [each.small() if self.small else each for each in workloads if each.name in self.only]


def parse(about: str, sections: Collection[str]) -> Options:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=about)
    names = [workload.name for workload in WORKLOADS]
    parser.add_argument("--sections", nargs="+", choices=list(sections), default=list(sections), help="default: all")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES[:-1], help="default: all but prefect")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the workloads to time")
    parser.add_argument("--rounds", type=_positive, default=3, help="default: 3; quick measurements take more")
    parser.add_argument("--appendfsync", choices=["everysec", "always"], default="everysec", help="for every Redis")
    parser.add_argument("--nodes", choices=["sync", "async"], default="sync", help="for both sides, in one process")
    parser.add_argument("--rate", type=_positive, default=10, help="runs a second of steady load; default: 10")
    parser.add_argument("--small", action="store_true", help="tiny workloads, to try the harness out")
    return Options(**vars(parser.parse_args()))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
