"""The work that is measured, as lists of waves and as graphs. A node's output depends on the wave before it."""

from dataclasses import dataclass
from functools import partial

from wavegraph import START, Graph


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    waves: list[list[str]]
    runs: int = 1

    def expected(self) -> dict[str, int]:
        return {name: depth for depth, wave in enumerate(self.waves, 1) for name in wave}

    def graph(self) -> Graph:
        graph, before = Graph(self.name, max_steps=len(self.waves)), [START]
        for wave in self.waves:
            for name in wave:
                graph.node(name, partial(_node, name, before[-1]))
            for source in before:
                graph.edge(source, *wave)
            before = wave
        return graph


def _node(name: str, before: str, state: dict[str, int]) -> dict[str, int]:
    return {name: state.get(before, 0) + 1}


CHAIN = Workload("chain", "a 50-wave chain", [[f"n{index}"] for index in range(50)])
WIDE = Workload("wide", "a 1,000-wide wave", [["split"], [f"n{index}" for index in range(1000)], ["join"]])
MANY = Workload("many", "200 six-node runs at once", [["plan"], ["a", "b", "c"], ["edit"], ["review"]], runs=200)
WORKLOADS = [CHAIN, WIDE, MANY]

chain, wide, many = (workload.graph() for workload in WORKLOADS)
