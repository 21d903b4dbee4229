"""Random small graphs, whose routers take their labels from the state."""

import random

from wavegraph import END, START, Graph


def random_graph(seed, join=None):
    """`join` overrides the joins of some nodes, and changes nothing else."""
    rng = random.Random(seed)
    names = [f"n{index}" for index in range(rng.randint(2, 7))]
    g = Graph("random", max_steps=1000).edge(START, *{names[0], rng.choice(names[:3])})
    for index, name in enumerate(names):
        usual = rng.choice(["all", "all", "all", "any", "settled"])
        g.node(name, join=(join or {}).get(name, usual), max_visits=2)
        for target in names:
            if rng.random() < (0.3 if target > name else 0.04):
                g.edge(name, target)
        if rng.random() < 0.45:
            choices = [END, *names, *names[index + 1 :] * 2]
            routes = {label: rng.sample(choices, rng.choice([1, 1, 2])) for label in "xy"}
            g.router(name, lambda state, ctx: state["labels"][ctx.node][ctx.visit - 1], routes)
    return g
