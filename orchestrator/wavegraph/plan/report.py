"""A plan, for people and for programs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.rows import GRAPH
from wavegraph.model.text import counted, listing, printable
from wavegraph.model.topology import END, NO_LABEL, Topology
from wavegraph.plan.planner import Choice, Plan
from wavegraph.plan.rehearsal import Label

_NODES_NAMED = 12


def as_json(plan: Plan) -> dict[str, Any]:
    warnings = [asdict(hazard) for hazard in plan.warnings]
    return _course(plan) | {"warnings": warnings, "explored": {"all": plan.explored_all, "bound": plan.bound}}


def as_text(plan: Plan) -> str:
    """The plan as text. The caller prints the warnings, on stderr."""
    lines = [*_waves(plan), "", *_ending(plan)]
    lines += _remarks(plan, "")
    if _took_shortest(plan):
        lines.append("Routers take the shortest way to the end, unless --route NODE=LABEL,LABEL chooses.")
    if plan.seconds:
        waves, sequence = plan.seconds_in_waves, plan.seconds_in_sequence
        gain = f" ({sequence / waves:.1f} times as fast)" if sequence > waves > 0 else ""
        lines.append(f"{_seconds(waves)} in waves, against {_seconds(sequence)} in sequence{gain}.")
        lines += [*_price_of_waves(plan), *_advice(plan, "")]
        if untimed := dict.fromkeys(name for wave in plan.waves for name in wave if name not in plan.seconds):
            lines.append(f"Counted as 0 s: {listing(untimed)}.")
    if not plan.explored_all:
        lines.append(f"Not every choice of the routers was explored: the bound is {plan.bound:,} visits.")
    return "\n".join(map(printable, lines))


def _course(plan: Plan) -> dict[str, Any]:
    time = {"waves": plan.seconds_in_waves, "sequence": plan.seconds_in_sequence, "slowest": plan.slowest}
    path = plan.critical_path and {"nodes": plan.critical_path[0], "seconds": plan.critical_path[1]}
    return {
        "waves": plan.waves,
        "graph": plan.graph.name,
        "status": plan.status,
        "errors": plan.errors,
        "waiting": plan.waiting,
        "routes": [asdict(choice) | {"targets": _targets(plan.graph, choice)} for choice in plan.choices],
        "back_edges": sorted(map(list, wiring_of(plan.graph).back_edges)),
        "time": time if plan.seconds else None,
        "critical_path": path,
        "advice": plan.advice and {"branches": list(map(list, plan.advice.branches)), "seconds": plan.advice.seconds},
        "subgraphs": {name: _course(inner) for name, inner in plan.subgraphs.items()},
    }


def _waves(plan: Plan) -> Iterator[str]:
    choices = defaultdict(list)
    for choice in plan.choices:
        choices[choice.wave].append(choice)
    width = len(str(len(plan.waves)))
    indent = " " * len(f"wave {'':{width}}  ")
    unshown = dict(plan.subgraphs)
    for number, (wave, slowest) in enumerate(zip(plan.waves, plan.slowest, strict=True), 1):
        time = "" if slowest is None else f"  [{_seconds(plan.seconds[slowest])}, slowest: {slowest}]"
        yield f"wave {number:{width}}  {', '.join(_caption(plan.graph, name) for name in wave)}{time}"
        for name in wave:
            if inner := unshown.pop(name, None):
                yield f"{indent}inside {name}:"
                yield from (f"{indent}  {line}" for line in _waves(inner))
        for choice in choices[number]:
            targets = ", ".join(_targets(plan.graph, choice)) or END
            remark = "" if choice.given else "  (shortest way)"
            yield f"{indent}{choice.node} --{_text(choice.label)}--> {targets}{remark}"


def _ending(plan: Plan) -> Iterator[str]:
    waves, visits = len(plan.waves), sum(map(len, plan.waves))
    status = "cut short" if plan.status == "running" else plan.status
    yield f"{status} after {counted(waves, 'wave')} and {counted(visits, 'visit')}"
    for name, error in plan.errors.items():
        yield error if name == GRAPH else f"{name}: {error}"
    for name, missing in plan.waiting.items():
        yield f"{name!r} waits for {listing(missing)}"
    if waves > Topology.max_steps:
        yield f"This needs max_steps={waves} or more; the default is {Topology.max_steps}."


def _price_of_waves(plan: Plan) -> Iterator[str]:
    if plan.critical_path and plan.critical_path[1]:
        nodes, seconds = plan.critical_path
        path = " -> ".join(nodes if len(nodes) <= _NODES_NAMED else [*nodes[: _NODES_NAMED - 2], "…", nodes[-1]])
        ratio = plan.seconds_in_waves / seconds
        yield f"Waves take {ratio:.2f} times the critical path's {_seconds(seconds)}: {path}."


def _advice(plan: Plan, prefix: str) -> Iterator[str]:
    if advice := plan.advice:
        subject = f"{prefix[:-1]!r}" if prefix else "the run"
        each = "each of these branches" if advice.branches[1:] else "this branch"
        gain = f"from {_seconds(plan.seconds_in_waves)} to {_seconds(advice.seconds)}"
        yield f"To take {subject} {gain}, move {each} into a subgraph:"
        yield from (f"  {', '.join(prefix + name for name in branch)}" for branch in advice.branches)
    for name, inner in plan.subgraphs.items():
        yield from _advice(inner, f"{prefix}{name}/")


def _remarks(plan: Plan, prefix: str) -> Iterator[str]:
    for source, target in sorted(wiring_of(plan.graph).back_edges):
        yield f"back edge: {prefix}{source} -> {prefix}{target}"
    for name, labels in plan.unused.items():
        yield f"Left over from --route: {listing(map(_text, labels))}, since {prefix + name!r} had no visit for that."
    for name, inner in plan.subgraphs.items():
        yield from _remarks(inner, f"{prefix}{name}/")


def _took_shortest(plan: Plan) -> bool:
    return not all(choice.given for choice in plan.choices) or any(map(_took_shortest, plan.subgraphs.values()))


def _caption(graph: Topology, name: str) -> str:
    mapping = graph.specs[name].map
    return f"{name} (each of {mapping.over})" if mapping else name


def _targets(graph: Topology, choice: Choice) -> list[str]:
    return list(graph.specs[choice.node].targets_of(choice.label))


def _text(label: Label) -> str:
    return label if isinstance(label, str) else "+".join(label) or NO_LABEL


def _seconds(seconds: float) -> str:
    return f"{seconds:,.3f}".rstrip("0").rstrip(".") + " s"
