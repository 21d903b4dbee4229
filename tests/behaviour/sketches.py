"""Graphs whose nodes follow a script, and short ways to declare the others."""

import random
import tomllib
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from wavegraph import END, START, Graph

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())


def wire(graph, edges):
    """`edges` reads "START > a > b c; c > d": each node of one group feeds each of the next."""
    return [graph.edge(*pair) for pair in pairs(edges)][-1]


def pairs(edges):
    chains = ([group.split() for group in chain.split(">")] for chain in edges.split(";"))
    return [(a, b) for chain in chains for sources, targets in pairwise(chain) for a in sources for b in targets]


def alone(name, body, *, state=None, **options):
    """A graph of one node, "only"."""
    return Graph(name, state=state).node("only", body, **options).edge(START, "only")


def of_type(events, kind, node=None):
    return [event for event in events if isinstance(event, kind) and node in (None, getattr(event, "node", None))]


def waves_of(text):
    return [wave.split() for wave in text.split("|")]


@dataclass
class Sketch:
    nodes: dict
    """Name to options and script, as in cases.toml."""
    edges: list
    options: dict = field(default_factory=dict)

    @classmethod
    def of(cls, case):
        nodes = {name: case.get("on", {}).get(name, {}) for name in case["nodes"].split()}
        return cls(nodes, pairs(case["edges"]), {"max_steps": case.get("max_steps", 50)})

    @classmethod
    def random(cls, seed):
        dice = random.Random(seed)
        names = [f"n{index}" for index in range(dice.randint(3, 8))]
        edges = {(START, names[0])}
        for index, name in enumerate(names[1:], 1):
            sources = [START, *names[:index]]
            edges |= {(source, name) for source in dice.sample(sources, dice.choice([0, 1, 1, 1, 2, 2]))}
        edges |= {(dice.choice(names), dice.choice(names)) for _ in range(dice.randint(0, 2))}
        nodes = {name: {"join": dice.choice(["all", "all", "any", "settled", "settled"])} for name in names}
        for script in nodes.values():
            script["max_visits"] = dice.randint(1, 3)
            if dice.random() < 0.35:
                script["routes"] = {"one": [dice.choice(names)], "two": dice.sample(names, 2), "end": [END]}
                script["labels"] = dice.choices(["one", "two", "end", "unknown"], [4, 4, 4, 1], k=3)
            if dice.random() < 0.15:
                script["fails"] = [dice.randint(1, 2)]
            if dice.random() < 0.15:
                script["on_error"] = dice.choice(names)
        return cls(nodes, sorted(edges), {"max_steps": 1_000})

    def shuffled(self, dice):
        nodes = dice.sample(list(self.nodes.items()), len(self.nodes))
        return Sketch(dict(nodes), dice.sample(self.edges, len(self.edges)), self.options)

    def fails(self, node, visit):
        return visit in self.nodes[node].get("fails", ())

    def label(self, node, visit):
        labels = self.nodes[node].get("labels", [None])
        return labels[min(visit, len(labels)) - 1]

    def graph(self, name="sketch"):
        def body(state, ctx):
            if self.fails(ctx.node, ctx.visit):
                raise RuntimeError("as scripted")
            return dict.fromkeys(self.nodes[ctx.node].get("writes", ()), 1)

        graph = Graph(name, **self.options)
        for node, script in self.nodes.items():
            graph.node(node, body, **{key: script[key] for key in ("join", "max_visits", "on_error") if key in script})
            if "routes" in script:
                graph.router(node, lambda state, ctx: self.label(ctx.node, ctx.visit), script["routes"])
        for edge in self.edges:
            graph.edge(*edge)
        return graph
