"""Draws a topology as a Mermaid flowchart. What a picture cannot show goes into comments, so it reads back the same."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.formats import BASE_FORMAT
from wavegraph.model.topology import END, START, TOPOLOGY, NodeSpec, Topology
from wavegraph.plan.flowchart import ON_ERROR
from wavegraph.plan.mermaid import escape

_PLAIN_ID = re.compile(r"[A-Za-z][A-Za-z0-9]*+(?:_[A-Za-z0-9]++)*+")
_KEYWORD = re.compile(
    r"start|end|subgraph|graph|flowchart|swimlane|style|linkStyle|class|classDef|click|call|href|default|interpolate"
    r"|accTitle|accDescr|constructor|.*direction",
    re.IGNORECASE,
)


def to_mermaid(topology: Topology) -> str:
    described = json.loads(TOPOLOGY.dump(topology))
    lines = [_comment("", {"format": BASE_FORMAT, **_graph_options(topology, described)})]
    lines += _Drawing().graph(topology, described, START, END)
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in lines)


def notebook_picture(topology: Topology) -> dict[str, str]:
    """The drawing by media type: one for JupyterLab, and one for viewers that draw Mermaid only inside Markdown."""
    drawing = to_mermaid(topology)
    return {"text/vnd.mermaid": drawing, "text/markdown": f"```mermaid\n{drawing}```"}


class _Drawing:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._serial = count(1)

    def graph(self, graph: Topology, described: dict[str, Any], start: str, end: str) -> Iterator[str]:
        ids = {START: start, END: end} | {spec.name: self._id(spec.name) for spec in graph.nodes}
        yield f"{start}([{START}])"
        for spec, options in zip(graph.nodes, described["nodes"], strict=True):
            yield from self._node(spec, ids[spec.name], options)
        arrows = list(_arrows(graph))
        if any(target == END for _, _, target in arrows):
            yield f"{end}([{END}])"
        yield from (f"{ids[source]} {stroke} {ids[target]}" for source, stroke, target in arrows)

    def _node(self, spec: NodeSpec, node: str, described: dict[str, Any]) -> Iterator[str]:
        shown = {"routes", "on_error", *(["name"] if node == spec.name else [])}
        options = {name: value for name, value in described.items() if name not in shown}
        caption = f'"{escape(spec.name)}"'
        if spec.graph:
            options["graph"] = _graph_options(spec.graph, described["graph"])
            serial = next(self._serial)
            inside = self.graph(spec.graph, described["graph"], f"{START}__{serial}", f"{END}__{serial}")
            yield f"subgraph {node} [{caption}]"
            yield from (f"    {line}" for line in inside)
            yield "end"
        elif spec.map:
            yield f"{node}[[{caption}]]"
        else:
            yield f"{node}{{{caption}}}" if spec.routes else f"{node}[{caption}]"
        if options:
            yield _comment(f" {node}", options)

    def _id(self, name: str) -> str:
        """A node's id: its name if Mermaid allows that, or else `n__1` and so on, which no allowed name can equal."""
        if name in self._taken or not _PLAIN_ID.fullmatch(name) or _KEYWORD.fullmatch(name):
            return f"n__{next(self._serial)}"
        self._taken.add(name)
        return name


def _arrows(graph: Topology) -> Iterator[tuple[str, str, str]]:
    wiring = wiring_of(graph)
    for source in (START, *graph.specs):
        for target in graph.in_order(wiring.targets[source]):
            yield source, "-.->" if (source, target) in wiring.back_edges else "-->", target
        if spec := graph.specs.get(source):
            for label, targets in (spec.routes or {}).items():
                yield from ((source, f'-->|"{escape(label)}"|', target) for target in targets or [END])
            if not spec.routes and not wiring.targets[source]:
                yield source, "-->", END
            if spec.on_error is not None:
                yield source, f"-.->|{ON_ERROR}|", spec.on_error


def _graph_options(graph: Topology, described: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in described.items() if name not in ("nodes", "edges")}
    back = [[edge.source, edge.target, edge.back] for edge in graph.edges if edge.back is not None]
    return options | {"max_steps": graph.max_steps} | ({"back": back} if back else {})


def _comment(subject: str, options: dict[str, Any]) -> str:
    """A comment that holds options. It escapes what Mermaid or Markdown would act on even inside a comment."""
    text = re.sub(r"[%<`\x7f]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(options))
    return f"%% wavegraph{subject}: {text}"
