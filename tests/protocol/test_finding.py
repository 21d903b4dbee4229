"""Labels, the filters, the search by id and failure groups."""

import random
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import product
from uuid import UUID

import pytest
from pydantic import BaseModel, field_validator

from tests.client import graphs
from tests.client.graphs import boom, chain, nothing
from tests.protocol.rig import parallel
from tests.protocol.test_children import settle
from wavegraph import START, Graph, GraphError, InvalidInput, UnknownGraph
from wavegraph.client import cluster_of
from wavegraph.graph.builder import program_of
from wavegraph.model.filters import RunFilter
from wavegraph.store import finding


def charge(state):
    if state.get("error"):
        raise {"away": ConnectionError, "declined": ValueError}[state["error"]](f"the bank is {state['error']}")


order = chain("order", ("charge", charge), labels=["customer"])
refund = chain("refund", ("charge", charge), labels=["customer"])


def ended(rig, graph, state=None, **options):
    run = rig.submit(graph, state, **options)
    waiting = rig.advance(run)
    while waiting:
        rig.perform(waiting.pop(0))
        waiting += rig.advance(run)
    return run


def all_ids(list_runs, **arguments):
    found, cursor = [], None
    while True:
        page = list_runs(**arguments, cursor=cursor)
        found += [run.id for run in page]
        if not (cursor := page.cursor):
            return found


def now(rig):
    return datetime.fromtimestamp(rig.database.time, UTC)


def examined_by(rig, query):
    """How many runs each script examined."""
    counts = []

    def around(name, arguments, run):
        reply = run()
        counts.extend([reply[1]] if name == "find" else [])
        return reply

    rig.database.around = around
    query()
    del rig.database.around
    return counts


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(finding, "_EXAMINED_IN_A_STEP", 4)
    monkeypatch.setattr(finding, "EXAMINED_FOR_A_PAGE", 8)


def test_labels_come_from_the_submit_and_from_the_keys_that_the_graph_names(rig):
    tier = StrEnum("Tier", {"GOLD": "gold"})

    def labels(state, **options):
        return rig.submit(order, state, **options).summary().labels

    assert labels({"customer": 42, "other": 1}, labels={"tier": tier.GOLD}) == {"customer": "42", "tier": "gold"}
    assert labels({"customer": 42}, labels={"customer": UUID(int=7)}) == {"customer": str(UUID(int=7))}
    assert labels({"customer": True}) == {"customer": "true"}
    assert labels({"customer": None}) == labels({}) == {}
    assert rig.client.count(labels={"customer": 42}) == rig.client.count(labels={"customer": "42"}) == 1


def test_any_text_is_a_value_of_its_own(rig):
    values = ["", " ", "a", "A", "a=b", "a b", "*", "{x}", "%s", "\0", "\n", "é😀", '"', "x" * 256]
    runs = {value: rig.submit(order, {"customer": value}) for value in values}

    for value, run in runs.items():
        [found] = rig.client.runs(labels={"customer": value})
        assert (found.id, found.labels) == (run.id, {"customer": value})


@pytest.mark.parametrize(
    ("state", "labels", "message"),
    [
        ({"customer": "x" * 257}, None, "'customer' has 257 characters, and the limit is 256"),
        ({"customer": {"id": 1}}, None, "'customer' must be text"),
        ({"customer": 1}, dict.fromkeys("abcdefghijklmnop", ""), "17 labels, and the limit is 16"),
        ({}, {"a=b": "c"}, "without '='"),
        ({}, {"n" * 65: "c"}, "1 to 64 characters"),
        ({}, {"a": None}, "'a' must be text"),
        ({}, {"a": 10**5000}, "more digits"),
        ({}, {"a": "\ud800"}, "not valid Unicode"),
    ],
    ids=range(8),
)
def test_a_bad_label_is_refused_and_nothing_is_stored(rig, state, labels, message):
    with pytest.raises(InvalidInput, match=message):
        rig.submit(order, state, labels=labels)
    assert rig.client.count() == 0


@pytest.mark.parametrize("labels", ["customer", ["_key"], [3], ["a=b"], list("abcdefghijklmnopq")])
def test_a_graph_with_bad_labels_cannot_run(labels):
    with pytest.raises(GraphError, match="label"):
        chain("g", ("a", nothing), labels=labels).run()


def test_only_labels_that_are_there_change_a_version():
    def topology(**options):
        return program_of(chain("g", ("a", nothing), **options)).topology

    assert topology(labels=[]).version == "7ea8f0e3b1b2"  # As before there were labels.
    assert topology(labels=["a", "b"]).version == topology(labels=("b", "a")).version != topology().version


def test_a_fork_inherits_labels_and_follows_its_patch(rig):
    graph = chain("g", ("a", lambda state: {"customer": {"loaded": True}}), ("b", nothing), labels=["customer"])
    run = ended(rig, graph, {"customer": 1}, labels={"tier": "gold"})

    same, other = run.fork(1), run.fork(0, {"customer": 2})

    assert same.summary().labels == {"customer": "1", "tier": "gold"}
    assert other.summary().labels == {"customer": "2", "tier": "gold"}
    assert run.fork(0, {"customer": None}).summary().labels == {"tier": "gold"}
    assert [each.id for each in rig.client.runs(labels={"customer": 1})] == [same.id, run.id]


def test_children_inherit_labels_and_add_those_of_their_own_input(rig):
    def start(state, ctx):
        ctx.spawn("order", {"customer": 2}, run_id="spawned")
        ctx.call("order", {}, run_id="called")

    rig.publish(order)
    rig.submit(chain("parent", ("start", start)), labels={"customer": 1, "tier": "gold"}, run_id="parent")
    settle(rig)

    found = {run.id: run.labels["customer"] for run in rig.client.runs(status="done", labels={"tier": "gold"})}
    assert found == {"parent": "1", "called": "1", "spawned": "2"}


def test_every_combination_of_filters_finds_what_a_plain_loop_finds(rig, small_steps):
    choose, made = random.Random(1).choice, []
    for number in range(30):
        rig.database.time += 60
        state = {"customer": choose("ab"), "error": choose([None, "away", "declined"])}
        start = choose([ended, ended, lambda rig, *arguments, **options: rig.submit(*arguments, **options)])
        run = start(rig, choose([order, refund]), state, run_id=f"Run-{number}", labels={"tier": choose("xy")})
        made.insert(0, (run.summary(), state["error"]))
    away = {group.graph: group for group in rig.client.failures() if group.error == "ConnectionError"}["order"]
    early, late = made[24][0].created, made[5][0].created
    choices = [
        {"graph": ("order", lambda run, _: run.graph == "order")},
        {"status": ("failed", lambda run, _: run.status == "failed")},
        {"labels": ({"customer": "a", "tier": "x"}, lambda run, _: run.labels == {"customer": "a", "tier": "x"})},
        {"since": (early, lambda run, _: run.created >= early), "until": (late, lambda run, _: run.created < late)},
        {"search": ("rUN-1", lambda run, _: "Run-1" in run.id)},
        {"failure": (away, lambda run, error: (run.graph, run.status, error) == ("order", "failed", "away"))},
    ]
    for chosen in product(*([{}, each] for each in choices)):
        pairs = {name: pair for each in chosen for name, pair in each.items()}
        filters = {name: value for name, (value, _) in pairs.items()}
        expected = [run for run, error in made if all(matches(run, error) for _, matches in pairs.values())]

        assert all_ids(rig.client.runs, limit=3, **filters) == [run.id for run in expected], filters
        assert rig.client.count(**filters) == len(expected), filters
        failed = sum(run.status == "failed" for run in expected)
        assert sum(group.count for group in rig.client.failures(**filters)) == failed, filters


def test_a_filter_may_hold_several_graphs_and_statuses_or_none(rig, small_steps):
    other = parallel("a")
    runs = [
        ended(rig, graph, {"error": error}) for graph in [order] * 3 + [refund, other] * 2 for error in ("", "away")
    ]
    finder, wanted = cluster_of(rig.client).finder, RunFilter(graphs=("order", "refund"), statuses=("done", "failed"))
    expected = [run._uid for run in reversed(runs) if run.summary().graph != other.name]

    found, start = finder.page(wanted, 3, None)
    while start:
        more, start = finder.page(wanted, 3, start)
        found += more

    assert found == expected and finder.count(wanted) == len(expected)
    nothing_at_all = RunFilter(graphs=())
    assert (finder.page(nothing_at_all, 9, None), finder.count(nothing_at_all)) == (([], None), 0)


def test_a_timedelta_means_so_long_ago(rig):
    old = rig.submit(order)
    rig.database.time += 7200
    new = rig.submit(order)

    assert all_ids(rig.client.runs, since=timedelta(hours=1)) == [new.id]
    assert all_ids(rig.client.runs, until=timedelta(hours=1)) == [old.id]
    assert rig.client.count(since=now(rig) + timedelta(seconds=1)) == 0


def test_a_query_by_label_or_time_examines_only_what_it_finds(rig):
    for number in range(20):
        rig.database.time += 1
        rig.submit(order, {"customer": number % 10})

    assert examined_by(rig, lambda: rig.client.runs("order", "running", labels={"customer": 3})) == [2]
    assert examined_by(rig, lambda: rig.client.count(labels={"customer": 3})) == [2]
    assert examined_by(rig, lambda: rig.client.runs(since=timedelta(seconds=2.5))) == [3]
    assert examined_by(rig, lambda: rig.client.count("order", "running")) == [0]


def test_a_search_goes_in_bounded_steps_and_finds_a_whole_id_at_once(rig, small_steps):
    for run_id in ["a.1", "xA.1y", *(f"a-{number}" for number in range(20)), "a.10"]:
        rig.submit(order, run_id=run_id)

    assert examined_by(rig, lambda: rig.client.runs(search="none", limit=3)) == [4, 4]
    assert [run.id for run in rig.client.runs(search=" a.1\n", limit=3)] == ["a.1", "a.10"]
    for limit in (1, 3):
        assert all_ids(rig.client.runs, search="a.1", limit=limit) == ["a.1", "a.10", "xA.1y"]
    assert rig.client.count(search="a.1") == 3
    assert not rig.client.runs(status="done", search="a.1")


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"label": {"a": "b"}}, "Did you mean 'labels'"),
        ({"labels": ["a=b"]}, "labels must be a dict"),
        ({"since": datetime(2026, 1, 1)}, "with a time zone"),
        ({"until": timedelta(hours=-1)}, "so long ago"),
        ({"until": 1e9}, "until must be"),
        ({"search": " "}, "not empty"),
        ({"search": 7}, "search must be"),
        ({"failure": "ValueError"}, "a failure group or its id"),
    ],
)
def test_a_bad_filter_is_refused(rig, filters, message):
    with pytest.raises(InvalidInput, match=message):
        rig.client.count(**filters)


def test_a_misspelt_graph_is_refused(rig):
    rig.publish(order)
    with pytest.raises(UnknownGraph, match="Did you mean 'order'"):
        rig.client.failures("ordre")


def test_a_group_has_its_count_its_times_and_its_latest_example(rig, small_steps):
    runs = []
    for error in ["away"] * 5 + ["declined", None]:
        rig.database.time += 60
        runs.append(ended(rig, order, {"error": error}))
    rig.database.time += 60
    runs[0].retry()
    assert rig.client.failures()[0].count == 4
    rig.finish(runs[0])

    away, declined = rig.client.failures()

    assert (away.graph, away.node, away.error, away.count) == ("order", "charge", "ConnectionError", 5)
    assert (away.first, away.last) == (runs[1].summary().changed, now(rig))
    assert (away.example, away.message) == (runs[0].id, "ConnectionError: the bank is away")
    assert all_ids(rig.client.runs, failure=declined.id) == [runs[5].id]


class Picky(BaseModel):
    @field_validator("n", check_fields=False)
    @classmethod
    def _refuse(cls, n):
        raise ValueError("no")

    n: int


_inner = chain("inner", ("charge", charge))
CAUSES = {
    "subgraph": (chain("g", ("pay", _inner)), {"error": "away"}, "pay/charge", "ConnectionError"),
    "map": (graphs.inverse, {"items": [1, 0, 0]}, "invert", "ZeroDivisionError"),
    "map of subgraphs": (
        Graph("g").map("each", _inner, over="items", key="out", item_key="error").edge(START, "each"),
        {"items": [None, "declined"]},
        "each/charge",
        "ValueError",
    ),
    "router": (chain("g", ("a", nothing)).router("a", boom, {1: "a"}), {}, "a", "RuntimeError"),
    "after a handled one": (
        chain("g", ("a", boom, {"on_error": "b"})).node("b", charge),
        {"error": "away"},
        "b",
        "ConnectionError",
    ),
    "undo": (chain("g", ("a", nothing, {"undo": boom}), ("b", charge)), {"error": "away"}, "a:undo", "RuntimeError"),
    "collision": (graphs.clash, {}, "", "StateCollision"),
    "max_visits": (graphs.spin, {}, "lap", "max_visits"),
    "max_steps": (chain("g", ("a", nothing), ("b", nothing), max_steps=1), {}, "", "max_steps"),
    "input": (chain("g", ("a", nothing), state=Picky), {"n": 1}, "START", "NodeError"),
}


@pytest.mark.parametrize(("graph", "state", "node", "error"), CAUSES.values(), ids=CAUSES)
def test_the_cause_is_where_the_error_arose_whoever_works_it_out(rig, graph, state, node, error):
    run = ended(rig, graph, state)
    assert len(examined_by(rig, rig.client.failures)) == 1  # The commit has stored the cause.
    [group] = rig.client.failures()
    rig.redis.hdel(rig.key("run", run._uid), "cause")

    assert (group.node, group.error) == (node, error)
    assert rig.client.failures() == [group]


def test_a_deadline_and_a_quarantine_are_causes(rig):
    rig.start(order, deadline=1)
    rig.wait(2)
    damaged = ended(rig, refund, {"error": "away"})
    damaged.retry()
    rig.redis.hset(rig.key("run", damaged._uid), "scope/0", "{")
    rig.wait(4)

    assert [(each.graph, each.node, each.error) for each in rig.client.failures()] == [
        ("order", "", "deadline"),
        ("refund", "", "DamagedRecord"),
    ]


def test_a_cause_is_not_trusted_after_a_commit_that_did_not_write_it(rig):
    errors = iter([ConnectionError, ValueError])

    def fail(state):
        raise next(errors)

    run = ended(rig, chain("g", ("a", fail)))
    earlier = rig.redis.hget(rig.key("run", run._uid), "cause")
    run.retry()
    rig.finish(run)
    rig.redis.hset(rig.key("run", run._uid), "cause", earlier)

    assert [group.error for group in rig.client.failures()] == ["ValueError"]


def test_a_damaged_run_spoils_no_query(rig):
    runs = []
    for _ in range(5):
        rig.database.time += 1
        runs.append(ended(rig, order, {"customer": 1, "error": "away"}))
    rig.redis.set(rig.key("run", runs[2]._uid), "no hash")
    rig.redis.hset(rig.key("run", runs[3]._uid), mapping={"labels": "[", "cause": "", "scope/0": "{"})

    found = all_ids(rig.client.runs, labels={"customer": 1}, since=runs[1].summary().created)
    assert found == [runs[4].id, runs[3].id, runs[1].id]
    assert [(group.error, group.count) for group in rig.client.failures()] == [
        ("ConnectionError", 3),
        ("DamagedRecord", 1),
    ]


def test_a_deleted_run_leaves_no_label(rig):
    ended(rig, order, {"customer": 1}, labels={"tier": "gold"}).delete()

    assert not rig.redis.keys(rig.key("labelled", "*"))
