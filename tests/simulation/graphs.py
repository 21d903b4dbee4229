"""Random graphs whose result depends on nothing but the graph, so that any two runs of one must agree."""

import json
from dataclasses import dataclass
from functools import partial
from random import Random

from wavegraph import END, START, Graph, Limit, Replace, request_human_input
from wavegraph.model.codec import digest
from wavegraph.nodes.limits import Limited

NAMES = ["g0n", "g1n"]
INPUT = {"items": [1, 2, 3], "tenant": "acme", "_secret": "s"}
ANSWER = "yes"
NODE_LIMITS = [Limit("one", concurrent=1), Limit("two", concurrent=2, rate="3/s", per="tenant")]
TIMEOUT = 3
TIMED_OUT = f"still running after timeout={TIMEOUT}"
CALL_LIMIT = Limit("calls", concurrent=1, rate="3/s")


class Environment:
    """What a node does beside computing its result. The simulation overrides this to take time and to note effects."""

    is_simulated = False

    def work(self):
        pass

    def effect(self, name):
        return name

    def hang(self, ctx):
        """Overrun the node's timeout. In one process this raises the same error, without the wait."""
        raise TimeoutError(TIMED_OUT)


@dataclass
class Behaviour:
    steps: int
    emits: bool
    asks: bool
    question_timeout: float | None
    acquires: bool
    has_timeout: bool
    hangs: bool
    failing_attempts: int
    failing_visit: int | None
    failing_item: int | None

    @classmethod
    def draw(cls, random):
        has_timeout = random.random() < 0.2
        return cls(
            steps=random.choice([0, 1, 2]),
            emits=random.random() < 0.3,
            asks=random.random() < 0.15,
            question_timeout=random.choice([None, 2]),
            acquires=random.random() < 0.15,
            has_timeout=has_timeout,
            hangs=has_timeout and random.random() < 0.6,
            failing_attempts=random.choice([0, 0, 0, 0, 1, 1, 2]),
            failing_visit=random.choice([None] * 12 + [1, 2]),
            failing_item=random.choice([None, None, 1]),
        )

    def play(self, environment, state, ctx):
        """A digest of all that the node saw, long enough to be stored under its hash."""
        seen = [sorted(state.items()), ctx.node, ctx.visit, ctx.item]
        for number in range(self.steps):
            seen.append(ctx.step(f"step{number}", environment.effect, f"step{number}"))
        if self.emits:
            ctx.emit(ctx.node)
        if self.hangs and ctx.attempt == 1:
            environment.hang(ctx)
            return "a result that came after the timeout"
        if self.acquires and environment.is_simulated:
            with Limited(CALL_LIMIT):
                environment.work()
        environment.work()
        if self.asks:
            timeout = self.question_timeout if environment.is_simulated else None
            seen.append(request_human_input("Well?", timeout=timeout, default=ANSWER))
        is_doomed = ctx.visit == self.failing_visit or (ctx.item is not None and ctx.item == self.failing_item)
        if is_doomed or ctx.attempt <= self.failing_attempts:
            raise ValueError(f"attempt {ctx.attempt}")
        return digest(json.dumps(seen, sort_keys=True)) * 4


@dataclass
class _Maker:
    random: Random
    environment: Environment
    deploy: int
    composing: Random | None
    """Decides on `inputs`, `outputs`, `Replace` and several labels. Most graphs have none, and so stay format 1."""

    def composes(self, chance):
        return self.composing is not None and self.composing.random() < chance

    def graph(self, name, size, depth):
        random = self.random
        join = random.choice(["all", "all", "any", "settled"])
        graph = Graph(name, max_steps=6, join=join, reducers={"log": "append"})
        names = [f"{name}{number}" for number in range(size)]
        for index, node in enumerate(names):
            self.node(graph, node, names[index + 1 :], depth)
            for source in random.sample([START, START, *names[:index]], random.choice([1, 1, 2])):
                graph.edge(source, node)
            if random.random() < 0.3:
                routes = {"first": random.choice(names), "later": random.choice([END, *names])}
                first = ["first", "later"] if self.composes(0.8) else "first"
                graph.router(node, lambda state, ctx, first=first: first if ctx.visit == 1 else "later", routes)
        return graph

    def node(self, graph, name, later, depth):
        random = self.random
        options = {"retries": random.choice([1, 2, 2]), "max_visits": 2}
        options["backoff"] = 0.3 + self.deploy / 100 if self.environment.is_simulated else 0.001
        options["on_error"] = random.choice([None, None, *later[:1]])
        limit = random.choice([None, None, *NODE_LIMITS])
        behaviour = Behaviour.draw(random)
        play = partial(behaviour.play, self.environment)
        limits = {"limit": limit, "timeout": TIMEOUT if behaviour.has_timeout else None}
        limits = limits if self.environment.is_simulated else {}
        mapping = {"over": "items", "key": name, "concurrency": random.choice([None, 2]), "tolerate": 1}
        key = "contested" if random.random() < 0.05 else name
        log = Replace([name * 20]) if self.composes(0.25) else [name * 20]
        if self.composes(0.8):
            outputs = {f"{name}_0": name, "log": "log"}
            renames = {"inputs": {"items": "items", "tenant": "tenant", "log": "log", "was": name}, "outputs": outputs}
        else:
            renames = {}
        match random.choice(["plain"] * 6 + ["map"] + ["subgraph", "map of graphs"] * (depth < 1)):
            case "plain":
                graph.node(name, lambda state, ctx: {key: play(state, ctx), "log": log}, **limits, **options)
            case "map":
                graph.map(name, lambda item, state, ctx: play(state, ctx), **limits, **mapping, **options)
            case "subgraph":
                graph.node(name, self.graph(f"{name}_", 2, depth + 1), **renames, **options)
            case "map of graphs":
                graph.map(name, self.graph(f"{name}_", 1, depth + 1), item_key="item", **mapping, **renames, **options)


def random_graph(name, seed, environment, deploy=0, *, may_compose=False):
    """The same seed gives the same graph, but for the limits and delays that only the simulation can afford.

    Each `deploy` number gives another version, at every depth, with the same result.
    """
    random = Random(seed)
    composing = Random(f"composing {seed}")
    maker = _Maker(random, environment, deploy, composing if may_compose and composing.random() < 0.6 else None)
    return maker.graph(name, random.randint(2, 4), 0)
