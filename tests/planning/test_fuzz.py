"""Damaged texts are planned or refused by line, and nothing else. FUZZ_ROUNDS asks for a longer search."""

import json
import os
import random
import re

from tests.planning.test_drawing import named
from tests.planning.test_langgraph import DRAWINGS
from tests.planning.test_reading import ARTICLE, MACHINE
from wavegraph import GraphError
from wavegraph.plan import as_json, as_text, make_plan, read_topology, to_mermaid

PIECES = [*"\"'`#%&|;:,{}[]()<>-=.~@*\\\n\r\t\0 →é\ud800", "-->", "[*]", "end", "START", "END", "state ", "subgraph "]
PIECES += ["true", "null", "-1", "1e999", "[]", "{}", '"map": {"over": "x"}, ', '"key": "errors", ', "#55296;"]


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        tokens = rng.choice([re.findall(r"\w+|\W", text), text.splitlines(keepends=True)]) or [""]
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 1)] = rng.choice([[], [rng.choice(PIECES)], [rng.choice(tokens)]])
        text = "".join(tokens)
    return text


def test_damaged_text_is_planned_or_refused_by_line():
    rng, planned = random.Random(1), 0
    chart = 'graph LR\na[A] & b(("B")) -- go --> c{C} -.-> d\nsubgraph s [S]\ne --> f\nend\nd ==>|x| s'
    seeds = [ARTICLE, MACHINE, chart, named("g", ["a", "b c", "d"], ["x", "y"]).to_mermaid()]
    seeds += [path.read_text(encoding="utf-8") for path in (DRAWINGS / "nested.mmd", DRAWINGS / "support.mmd")]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 600))):
        text = damaged(rng.choice(seeds), rng)
        try:
            graph = read_topology(text)
        except GraphError as error:
            assert re.match(r"line \d+: |the text holds no graph", str(error)), text
            continue
        plan = make_plan(graph)
        assert json.loads(json.dumps(as_json(plan)))["waves"] == plan.waves
        assert as_text(plan).replace("\n", "").isprintable()
        assert read_topology(to_mermaid(graph)) == graph, text
        planned += 1
    assert planned > 100
