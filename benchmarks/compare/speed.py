"""The time that a workload takes on each side, and what one of its nodes costs."""

from collections.abc import Mapping
from functools import partial
from statistics import median

from benchmarks.compare import setups
from benchmarks.compare.options import Options
from benchmarks.compare.side import Side, take_turns
from benchmarks.compare.table import milliseconds, print_table, spread, verdict
from benchmarks.work import Workload
from benchmarks.workloads import CHAIN, HEAVY, HUNDRED, MANY, WIDE, WORKLOADS

Targets = Mapping[str, Mapping[str, float]]
"""By workload and side: the most that wavegraph's time may be over that side's."""

CLUSTER_TARGETS: Targets = {
    CHAIN.name: {"chords": 0.7, "temporal": 0.6},
    WIDE.name: {"chords": 0.7, "temporal": 0.6},
    MANY.name: {"chords": 0.7, "temporal": 0.5, "dbos": 0.5},
    HEAVY.name: {"temporal": 0.1},
}
RESTATE_TARGETS: Targets = {CHAIN.name: {"restate": 0.7}, WIDE.name: {"restate": 1.0}, MANY.name: {"restate": 1.0}}
_COSTS = {
    "cpu": ("CPU ms a node", ".3f"),
    "redis": ("Redis's", ".3f"),
    "trips": ("round trips", ".1f"),
    "bytes": ("bytes", ",.0f"),
}


def cluster(options: Options) -> None:
    every = {
        "wavegraph": partial(setups.wavegraph, appendfsync=options.appendfsync),
        "chords": partial(setups.celery, appendfsync=options.appendfsync, kind="chords"),
        "task": partial(setups.celery, appendfsync=options.appendfsync, kind="tasks"),
        "temporal": setups.temporal,
        "dbos": setups.dbos,
        "prefect": setups.prefect,
    }
    _compare(every, WORKLOADS, CLUSTER_TARGETS, options)


def restate(options: Options) -> None:
    """Async nodes on both sides. Restate syncs each commit, so we are timed with and without that."""
    ours = partial(setups.wavegraph, pool="asyncio", slots=1000)
    every = {
        "wavegraph": partial(ours, appendfsync=options.appendfsync),
        "wavegraph, always synced": partial(ours, appendfsync="always"),
        "restate": setups.restate,
    }
    _compare(every, [CHAIN, WIDE, MANY], RESTATE_TARGETS, options)


def links(options: Options) -> None:
    """Beside the released commit, with the coordinator and the worker ever further from Redis."""
    for link, targets in {0: {}, 1: {}, 10: {HUNDRED.name: {"release": 0.2}}}.items():
        how = {"appendfsync": options.appendfsync, "pool": "threads", "slots": 32, "link": link}
        every = {"wavegraph": partial(setups.wavegraph, **how), "release": partial(setups.release, **how)}
        _compare(every, [CHAIN, HUNDRED], targets, options, chains_a_round=1 if link else 3)


def in_process(options: Options, on_postgres: bool) -> None:
    how = {"nodes": options.nodes, "on_postgres": on_postgres}
    every = {"wavegraph": partial(setups.in_process, **how), "langgraph": partial(setups.langgraph, **how)}
    workloads = [CHAIN, WIDE, MANY]
    targets = {each.name: {"langgraph": 1.0} for each in workloads}
    _compare(every, workloads, targets, options, chains_a_round=3 if on_postgres else 30)


def _compare(
    every: Mapping[str, setups.Setup],
    workloads: list[Workload],
    targets: Targets,
    options: Options,
    chains_a_round: int = 3,
) -> None:
    """A chain is over so soon that one hiccup shows, so it is timed more often."""
    with setups.started(options.chosen(every)) as sides:
        for workload in options.workloads(workloads):
            is_chain = all(len(wave) == 1 for wave in workload.waves) and not workload.payload_bytes
            if able := [side for side in sides if is_chain or side.name != "task"]:
                rounds = options.rounds * (chains_a_round if is_chain else 1)
                samples = take_turns(able, rounds, partial(Side.measure, workload=workload))
                print_table(f"{workload.title}, median of {rounds}", rows(samples, targets.get(workload.name, {})))


def rows(samples: Mapping[str, list[dict[str, float]]], targets: Mapping[str, float]) -> list[dict[str, str]]:
    times = {name: [sample["seconds"] for sample in taken] for name, taken in samples.items()}
    our_sides, found = [name for name in samples if name.startswith("wavegraph")], []
    for name, taken in samples.items():
        row = {"side": name, "ms": milliseconds(median(times[name])), "range": spread(times[name])}
        for key, (column, form) in _COSTS.items():
            if key in taken[0]:
                row[column] = format(median(sample[key] for sample in taken), form)
        for ours in () if name in our_sides else our_sides:
            ratio = median(times[ours]) / median(times[name])
            row[ours.replace("wavegraph", "our time over its")] = f"{ratio:.2f}"
            if ours == "wavegraph" and name in targets:
                row["target"] = verdict(ratio, targets[name])
        found.append(row)
    return found
