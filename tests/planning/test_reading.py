import pytest

from wavegraph import GraphError
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.plan import make_plan, read_topology

ARTICLE = "START -> plan\nplan -> a, b, c\na, b, c -> edit -> review\nreview --fail--> edit\nreview --pass--> END\n"


def arrows(text):
    graph = read_topology(text)
    edges = [f"{edge.source}>{edge.target}" for edge in graph.edges]
    routes = [f"{n.name}-{label}>{','.join(to)}" for n in graph.nodes for label, to in (n.routes or {}).items()]
    return " ".join(edges + routes)


def test_an_edge_list():
    assert arrows(ARTICLE) == (
        "START>plan a>edit b>edit c>edit edit>review plan>a plan>b plan>c review-fail>edit review-pass>"
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ARTICLE,
        ARTICLE.replace("\n", "\r\n"),
        ARTICLE.replace("\n", "\r"),
        ARTICLE.replace("\n", "  # why -> not\n\n\t"),
        ARTICLE.replace(" -> ", "→"),
        ARTICLE.replace(" -> ", " --> "),
        ARTICLE.replace(" ", ""),
        ARTICLE.replace(" ", "\u00a0 "),
        ARTICLE.replace("--fail-->", "-- fail -->").replace("--pass-->", '--"pass"->'),
        ARTICLE.replace("--", "—"),
        ARTICLE.lower(),
        ARTICLE.removeprefix("START -> plan\n"),
        f"# The plan\nSome prose, with no arrow.\n```text\n{ARTICLE}```\nMore prose.",
    ],
)
def test_text_as_people_type_it(text):
    assert read_topology(text) == read_topology(ARTICLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a -> c\nb -> c", "START>a START>b a>c b>c"),
        ("lonely", "START>lonely"),
        (
            "publish\nedit -> review --no--> edit\nreview --ok--> publish",
            "START>edit edit>review review-no>edit review-ok>publish",
        ),
        ("a --x--> b --y--> a", "START>a a-x>b b-y>a"),
        (
            '"write up" -> re-check -> v1.2 -> 审查 -> "start"',
            "START>write up re-check>v1.2 v1.2>审查 write up>re-check 审查>start",
        ),
        ("a --not yet--> b, c\na --re-do--> a", "START>a a-not yet>b,c a-re-do>a"),
    ],
)
def test_names_labels_and_who_starts(text, expected):
    assert arrows(text) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[Write it] --> b{Good?} & c((x)) ; b & c ==> d", "START>a a>b a>c b>d c>d"),
        ('a -->|yes| b\na -- no --> c\na -. "may|be" .-> d\na == x ==> End', "START>a a-yes>b a-no>c a-may|be>d a-x>"),
        ('a -->|"say #quot;#35;1#quot;"| b\na --> c', 'START>a a>c a-say "#1">b'),
        ('a["two\nlines --> x"]:::big-one --> b@{ shape: circle,\n label: "}" }', "START>a a>b"),
        ("a e1@--> b\ne1@{ animate: true }\nb ~~~ a", "START>a a>b"),
        ('a-->b %% c-->d\nclassDef x fill:#f00;\nclass a x\nstyle a fill:#f9f\nclick a "x" "y"', "START>a a>b"),
        ("subgraph Some title\ndirection LR\na --> b\nend\nsubgraph two [Two]\nc\nend\nb --> c", "START>a a>b b>c"),
        (
            "accTitle: t\naccDescr {\n x --> y\n}\n[*] --> classify --> endpoint --> [*]",
            "START>classify classify>endpoint",
        ),
        ("style --> click --> class", "START>style click>class style>click"),
    ],
)
def test_a_flowchart(body, expected):
    assert arrows(f"---\ntitle: x\n---\n%%{{init: {{\n}}}}%%\nflowchart LR\n{body}") == expected


def test_a_box_that_arrows_touch_is_a_subgraph():
    plan = make_plan(read_topology("graph TD; a --> box --> z; subgraph box; x --> y; end"))

    assert (plan.waves, plan.subgraphs["box"].waves) == ([["a"], ["box"], ["z"]], [["x"], ["y"]])


MACHINE = """Prose.
```python
print("not this")
```
```mermaid
stateDiagram-v2
    state "Look at it" as triage
    state both <<fork>>
    state meet <<join>>
    [*] --> triage
    triage --> both : size > 3
    triage --> close
    note right of triage
        x --> y
    end note
    both --> quick
    both --> slow:::red
    state slow {
        [*] --> dig
        dig --> [*]
        --
        [*] --> ask
    }
    quick --> meet
    slow --> meet %% last
    meet --> close;
    close: The end of it
    close --> [*]
```
"""


def test_a_state_diagram_is_a_state_machine():
    graph = read_topology(MACHINE)

    assert graph.specs["triage"].routes == {"size > 3": ("both",), "else": ("close",)}
    assert [node.name for node in graph.nodes if node.join != "any"] == ["meet"]
    plan = make_plan(graph, {"triage": ["size > 3"]})
    assert plan.waves == [["triage"], ["both"], ["quick", "slow"], ["meet"], ["close"]]
    assert (plan.subgraphs["slow"].waves, plan.warnings) == ([["dig", "ask"]], [])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a -> b\nb - c", "line 2: expected an arrow or a comma before '- c'"),
        ("a -> b\n\nb ->", "line 3: expected a node's name after 'b ->'"),
        ("a,, b -> c", "line 1: expected a node's name"),
        ("write up -> b", "line 1: .*double quotes"),
        ("a <- b", "line 1: expected an arrow"),
        ("a -b -> c", "line 1: expected an arrow"),
        ("a➜b", "line 1: expected an arrow"),
        ("a => b", "line 1: expected an arrow"),
        ("a -> b: yes", "line 1: expected an arrow"),
        ("a -- b --x--> c", "line 1: expected an arrow"),
        ("a -> b\nb\u200b -> c", "line 2: .*cannot be seen"),
        ("a -> b\nb -> start", "line 2: nothing leaves END, or enters START"),
        ("a -> b\nb -> a", "line 1: every node has an input.*START -> a"),
        ("a -> b\n_c -> b", "line 2: '_c' cannot be a node's name"),
        ("START --x--> a\nSTART --y--> b", "line 1: the start cannot choose"),
        ("a -> " + "b" * 201, "line 1: a name has 201 characters"),
        ('edit\n# wavegraph edti: {"join": "any"}', "line 2: there is no node 'edti'. Did you mean 'edit'"),
        ('a\n# wavegraph a: {"jion": "any"}', "line 2: there is no option 'jion'. Did you mean 'join'"),
        ('a\n# wavegraph a: {"join": "some"}', "line 2: join: Input should be"),
        ('a\n# wavegraph a: {"max_visits": 0}', "line 2: max_visits must be"),
        ('a\n# wavegraph a: {"on_error": "b"}', "line 2: on_error names 'b'"),
        ("a\n# wavegraph a: {join: any}", "line 2: options must be JSON"),
        ('a\n# wavegraph: {"format": 99}', "line 2: .*Upgrade wavegraph"),
        ('a\n# wavegraph: {"back": [["a", "b", true]]}', "line 2: back must list edges"),
        ('a\n# wavegraph a: {"limit": {"name": "api", "rate": "fast"}}', "line 2: the limit 'api' cannot be used"),
        ("# nothing\n", "holds no graph"),
        ("\nsequenceDiagram\nA->>B: hi", "line 2: a sequenceDiagram is no graph"),
        ("flowchart DT\na --> b", "line 1: a diagram opens with"),
        ("flowchrat TD\na --> b", "line 1: "),
        ("flowchart TD\na --- b", "line 2: '---' does not say which node comes first"),
        ("flowchart TD\na <--> b", "line 2: '<-->' does not say"),
        ("flowchart TD\na --x b", "line 2: '--x' does not say"),
        ("flowchart TD\na -> b", "line 2: expected an arrow"),
        ("flowchart TD\na[open --> b", "line 2: expected an arrow"),
        ('flowchart TD\na["open] --> b', "line 2: a quotation mark or a brace is never closed"),
        ("flowchart TD\nsubgraph s\na --> b", "line 2: 's' is never closed"),
        ("flowchart TD\na\nend", "line 3: 'end' closes nothing"),
        ("flowchart TD\nsubgraph s\na\nend\nb --> s\nb --> a", "line 6: .*crosses the border of the subgraph 's'"),
        ("stateDiagram-v2\na --> b --> c", "line 2: .*is no state and no transition"),
        ("stateDiagram-v2\na --> [H]", "line 2: .*is no state and no transition"),
        ("stateDiagram-v2\nnote left of a\nb --> c", "line 2: .*never closed with 'end note'"),
        ("```mermaid\ngraph TD\na\n```\n```mermaid\ngraph TD\nb\n```", "line 5: a second block"),
    ],
)
def test_what_has_no_meaning_is_refused_by_line(text, problem):
    with pytest.raises(GraphError, match=problem):
        read_topology(text)


@pytest.mark.parametrize(
    ("transitions", "routes"),
    [
        ("s --> [*]; s --> a", {"END": (), "a": ("a",)}),
        ("state s <<choice>>; s --> a; s --> b", {"a": ("a",), "b": ("b",)}),
        ("s --> a; s --> b; s --> c: a", {"to a": ("a",), "b": ("b",), "a": ("c",)}),
        ("s --> a; s --> b: else", {"a": ("a",), "else": ("b",)}),
        ("s --> s; s --> a", {"s": ("s",), "a": ("a",)}),
        ("s --> a; s --> a", None),
        ("s --> a; s --> b; state s <<fork>>", None),
        ("state s <<join>>; s --> a; s --> b", None),
    ],
)
def test_a_state_takes_one_of_its_transitions_unless_it_is_a_bar(transitions, routes):
    graph = read_topology(f"stateDiagram-v2\n[*] --> s\n{transitions}")

    assert graph.specs["s"].routes == routes
    assert bool(wiring_of(graph).targets["s"]) == (routes is None)
