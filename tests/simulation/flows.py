"""Random order flows: nodes that charge and wait in every way, with undos and `on_end` that wait too.

Their results depend on timing, so they are not compared with a run in one process. `order_audit.py` judges them.
"""

from dataclasses import dataclass
from functools import partial
from random import Random

from tests.simulation.graphs import NODE_LIMITS
from wavegraph import END, START, Graph, Node

ORDERS = ["order0", "order1"]
CHILDREN = {"order0": "parcel", "order1": "parcel", "parcel": "label", "label": None}
"""Each graph, and the one that its nodes call and spawn."""
INPUT = {"items": [0, 1, 2], "pair": [0, 1], "tenant": "acme"}


@dataclass
class Behaviour:
    waits: list[tuple]
    """For each, the name of a method of `Shop`, and its arguments."""
    failure: str | None
    catches: bool
    """Whether it goes on after a task or a child has failed."""

    def play(self, shop, ctx):
        for number, (kind, *arguments) in enumerate(self.waits):
            shop.wait(ctx, number, kind, arguments, self.catches)
        shop.work()
        is_failing = {"once": ctx.attempt == 1, "until retried": not shop.has_ended_before(ctx), "always": True}
        if is_failing.get(self.failure) and ctx.item in (None, 1):
            raise ValueError(f"it fails {self.failure}")


@dataclass
class _Maker:
    random: Random
    shop: object
    child: str | None
    backoff: float
    kinds: list[str]
    """The kinds of wait that this seed uses. With few kinds, those meet each other more often."""

    def graph(self, name, size, depth):
        random = self.random
        graph = Graph(name, max_steps=5, join=random.choice(["all", "any", "settled"]), reducers={"log": "append"})
        names = [f"{name}_{number}" for number in range(size)]
        for index, node in enumerate(names):
            self.node(graph, node, names[index + 1 :], depth)
            graph.edge(random.choice([START, *names[:index], *names[index - 1 : index]]), node)
            if random.random() < 0.1:
                routes = {"first": random.choice(names), "later": END}
                graph.router(node, lambda state, ctx: "first" if ctx.visit == 1 else "later", routes)
        return graph

    def node(self, graph, name, later, depth):
        random, shop = self.random, self.shop
        options = {"retries": random.choice([0, 1, 1]), "max_visits": 2, "backoff": self.backoff}
        options |= {"on_error": random.choice([None, None, None, *later[:1]])}
        options |= {"timeout": random.choice([None] * 5 + [3])}
        mapping = {"key": name, "concurrency": random.choice([None, None, 2]), "tolerate": random.choice([0, 1])}
        kinds = ["plain"] * 7 + ["map"] + ["subgraph"] * (2 - depth) + ["map of graphs"] * (depth < 1)
        kind, has_undo = random.choice(kinds), random.random() < 0.75
        if kind in ("subgraph", "map of graphs"):
            has_undo = random.random() < 0.3
        else:
            options["limit"] = random.choice([None] * 6 + NODE_LIMITS)
        if has_undo:
            undo = partial(shop.undo, self.behaviour([0, 0, 0, 1], [None] * 18 + ["once", "until retried"]))
            options["undo"] = Node(_for_item(undo) if "map" in kind else _for_node(undo), retries=1)
        visit = partial(shop.visit, self.behaviour([0, 1, 1, 2], _FAILURES), has_undo)
        match kind:
            case "plain":
                graph.node(name, lambda state, ctx: {"log": [visit(state, ctx)]}, **options)
            case "map":
                graph.map(name, _for_item(visit), over="pair" if depth else "items", **mapping, **options)
            case "subgraph":
                graph.node(name, self.graph(name, 2, depth + 1), **options)
            case "map of graphs":
                inner = self.graph(name, random.choice([1, 2]), depth + 1)
                graph.map(name, inner, over="pair", item_key="item", **mapping, **options)

    def behaviour(self, lengths, failures):
        random = self.random
        waits = [self.wait() for _ in range(random.choice(lengths))]
        return Behaviour(waits, random.choice(failures), catches=random.random() < 0.5)

    def wait(self):
        choice = self.random.choice
        waits = [
            ("sleep", choice([0, 0.5, 2])),
            ("receive", ["note"], None, choice([None, None, 0, 1])),
            ("receive", choice([["paid"], ["paid", "note"]]), "key", choice([None, 0, 0.5, 1])),
            ("task", choice([None, 0.5])),
            ("ask",),
            *[(choice(["call", "call", "call", "spawn"]), self.child)] * 2 * bool(self.child),
        ]
        return choice([wait for wait in waits if wait[0] in self.kinds] or waits)


KINDS = ["sleep receive task ask call spawn", "receive", "call spawn ask", "task sleep", "call receive task"]
"""The kinds of wait that seeds use, in turn."""
_FAILURES = [None] * 10 + ["once", "once", "until retried", "until retried", "always"]


def _for_node(function):
    return lambda state, ctx: function(state, ctx)


def _for_item(function):
    return lambda item, state, ctx: function(state, ctx)


def random_flow(name, seed, shop, deploy):
    """Each `deploy` number gives another version of the same flow. Children are small, since there may be many."""
    random = Random(f"{seed} {name}")
    maker = _Maker(random, shop, CHILDREN[name], 0.3 + deploy / 100, KINDS[seed % len(KINDS)].split())
    is_order = name in ORDERS
    graph = maker.graph(name, random.randint(2, 3) if is_order else random.choice([1, 1, 2]), 0 if is_order else 2)
    if random.random() < 0.6:
        on_end = partial(shop.on_end, maker.behaviour([0, 0, 1], [None] * 6 + ["once", "always"]))
        graph.on_end(_for_node(on_end), retries=1, backoff=maker.backoff)
    return graph
