"""When a run moves to another version, and what a move does to it."""

from collections import Counter
from io import StringIO

import pytest
from pydantic import BaseModel

from tests.deploys.rollout import GRACE, order
from tests.protocol.rig import LEASE, parallel
from wavegraph import END, START, Graph, GraphError, Limit, ResultTimeout, RunConflict, request_human_input
from wavegraph.checkpoints import document
from wavegraph.client import migration
from wavegraph.graph.builder import program_of
from wavegraph.observe.console import ConsoleTrace


def answer(run, value=True):
    run.answer(run.interrupts()[0].id, value)


def blocks(run):
    return [finding for finding in run.explain().findings if finding.kind == "blocked"]


def request(rig, run):
    """Tell the run to move, without waiting for a coordinator."""
    with pytest.raises(ResultTimeout, match="They are recorded"):
        migration.migrate(rig.cluster, None, [run.id], unpin=True, timeout=0)


def scripts_in(rig, act):
    seen = Counter()
    rig.database.around = lambda name, arguments, run: (seen.update([name]), run())[1]
    act()
    del rig.database.around
    return seen


def test_a_run_stays_on_its_version_while_that_has_a_worker(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.serve(order(2))

    rig.live(3 * GRACE)
    answer(run)

    assert (rig.finish(run)["shipped"], rig.moves(run)) == (1, [])


def test_it_moves_after_the_grace_period_and_stays_paused(rig):
    old = rig.serve(order(1))
    run = rig.paused(order(1))
    [question] = run.interrupts()
    new = rig.deploy(order(2))

    rig.live(GRACE)
    assert rig.moves(run) == [] and run.summary().blocked is None
    assert "wavegraph migrate" in str(run.explain())
    rig.live(LEASE + 6)

    assert (rig.moves(run), run.status(), run.interrupts()) == ([(old, new)], "paused", [question])
    assert rig.retention.unfinished(new) == {run._uid} and not rig.retention.unfinished(old)
    answer(run)
    result = rig.finish(run)
    assert (result["picked"], result["shipped"], result["_path"]) == (1, 2, ["pick", "approve", "ship"])
    text = StringIO()
    list(map(ConsoleTrace(text), run.events()))
    assert f"⇢ moved from version {old} to {new}, as the old one has no worker" in text.getvalue()


def test_a_roll_back_takes_the_runs_along(rig):
    first, second = rig.serve(order(1)), rig.deploy(order(2))
    run = rig.paused(order(2))

    rig.deploy(order(1))
    rig.live()

    assert rig.moves(run) == [(second, first)]


def test_a_restart_of_all_workers_is_no_retirement(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.serve(order(2))
    rig.stop()
    rig.live(3 * GRACE)

    rig.serve(order(2))  # the first to be back
    rig.live(GRACE - 4)

    assert rig.moves(run) == []


def test_an_outage_is_no_part_of_the_grace_period(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(order(2))
    rig.live(GRACE)

    rig.database.time += 10 * GRACE
    rig.live(GRACE - 4)
    assert rig.moves(run) == []
    rig.live(10)
    assert rig.moves(run)


def test_a_worker_that_comes_back_starts_the_period_afresh(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(order(2))
    rig.live(GRACE)

    rig.serve(order(1))
    rig.deploy(order(2))
    rig.live(GRACE)

    assert rig.moves(run) == []


@pytest.mark.parametrize("pins", [(True, False), (False, True)], ids=["the old version", "the new version"])
def test_a_pinned_run_moves_only_on_request(rig, pins):
    rig.serve(order(1, pinned=pins[0]))
    run = rig.paused(order(1, pinned=pins[0]))
    rig.deploy(order(2, pinned=pins[1]))

    rig.live()
    assert rig.moves(run) == [] and run.summary().blocked.endswith("the graph is pinned")
    assert "--pinned" in blocks(run)[0].remedy
    assert migration.migrate(rig.cluster, None, [], unpin=False, timeout=0)[0].obstacles == ["the graph is pinned"]

    request(rig, run)
    rig.advance(run)
    assert [event.requested for event in rig.events(run, "graph_migrate")] == [True]


def test_a_pinned_subgraph_pins_its_parent():
    assert program_of(parallel("inner", fn=order(1, pinned=True))).topology.pinned
    with pytest.raises(GraphError, match="pinned must be True or False, not 'no'"):
        order(1, pinned="no").check()


def test_a_blocked_run_keeps_its_answer_and_says_why(rig):
    old = rig.serve(order(1))
    run = rig.paused(order(1))
    new = rig.deploy(order(2, asker="confirm"))
    rig.live()
    answer(run, "by all means")
    rig.live()

    why = "it still needs 'approve', which the graph 'order' no longer has"
    [listed] = rig.client.runs()
    assert listed.blocked == f"version {old} has no worker, and the run cannot move to {new}: {why}"
    assert why in blocks(run)[0].text

    rig.deploy(order(3))
    assert run.summary().blocked is None
    assert rig.finish(run, *rig.live())["ok"] == "by all means"


def test_a_run_is_not_blocked_once_its_own_workers_are_back(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(order(2, asker="confirm"))
    rig.live()

    rig.serve(order(1))
    rig.live(2)

    assert run.summary().blocked is None and not blocks(run)
    assert not {"watches", "heirs"} & set(rig.database.contents())


def test_blocked_runs_are_judged_once_and_then_cost_nothing(rig):
    rig.serve(order(1))
    runs = [rig.paused(order(1)) for _ in range(60)]
    rig.deploy(order(2, asker="confirm"))

    assert scripts_in(rig, rig.live)["load"] == len(runs)
    assert set(scripts_in(rig, rig.live)) == {"heartbeat", "orphaned", "sweep"}
    answer(runs[0])
    assert scripts_in(rig, rig.live)["load"] == 1


def test_a_blocked_run_moves_once_it_no_longer_needs_what_is_gone(rig):
    before = Graph("g").edge(START, "ask").node("escalate", lambda state: None)
    before.ask("ask", "Well?", key="ok", timeout=3 * GRACE, on_error="escalate")
    rig.serve(before)
    run = rig.paused(before)
    rig.deploy(parallel("escalate", fn=lambda state: {"by": "new"}))

    rig.live()
    assert run.summary().blocked
    sends = rig.live(3 * GRACE)

    assert rig.finish(run, *sends)["by"] == "new"


def test_the_engine_judges_the_run_again_as_it_then_is(rig):
    old = rig.serve(order(1))
    run, pick = rig.start(order(1))
    rig.deploy(order(2, asker="confirm"))
    rig.before("migrate", lambda: rig.perform(pick))

    request(rig, run)
    assert rig.finish(run, *rig.live(6))["_status"] == "paused"

    assert (rig.moves(run), run.describe().version) == ([], old)
    answer(run)
    assert rig.finish(run)["shipped"] == 1


def test_an_export_judges_a_pending_move_as_a_coordinator_would(rig):
    old = rig.serve(order(1))
    run, pick = rig.start(order(1))
    rig.serve(order(2, asker="confirm"))
    rig.claim(pick).succeed()
    request(rig, run)

    exported = document.read(run.export())
    rig.advance(run)

    assert exported.run.version == run.describe().version == old


def test_a_run_that_changes_while_it_is_judged_is_judged_again(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(parallel("ship", graph="order", fn=lambda state: {"shipped": 2}))

    def pass_the_question():
        answer(run)
        rig.perform(*rig.advance(run))
        rig.advance(run)

    rig.before("migrate", pass_the_question)

    assert rig.finish(run, *rig.live())["shipped"] == 2


def test_waiting_and_parked_tickets_are_issued_anew_in_the_new_queues(rig):
    def graph(release):
        limit = Limit("one", concurrent=1)
        return parallel(*"abc", fn=lambda state, ctx: {ctx.node: [release, ctx.attempt]}, limit=limit, retries=release)

    rig.serve(graph(1))
    run, *old = rig.start(graph(1))
    holder = rig.claim(old[0])
    assert holder and not rig.claim(old[1])
    new = rig.serve(graph(2))

    request(rig, run)
    sends = rig.live(6)

    assert [new in send.queue for send in sends] == [True] * 3
    assert not any(rig.claim(send) for send in old)
    assert not rig.claim(sends[0]), "the old holder has its place until it has stopped"
    assert not holder.succeed(a="stale")
    result = rig.finish(run, *rig.live(2), *sends[1:])
    assert [result[name] for name in "abc"] == [[2, 1]] * 3


def test_a_step_that_is_journalled_during_the_move_does_not_run_again(rig):
    def graph(release):
        return parallel("pay", fn=lambda state, ctx: {"paid": ctx.step("charge", lambda: "again")}, retries=release)

    rig.serve(graph(1))
    run, send = rig.start(graph(1))
    holder = rig.claim(send)
    rig.advance(run)
    rig.serve(graph(2))
    request(rig, run)
    rig.before("commit", lambda: holder.journal("charge"))

    assert rig.finish(run, *rig.live(6))["paid"] == 1


def test_a_move_gives_no_failure_another_turn(rig):
    def graph(release):
        built = order(release).edge(START, "check")
        return built.node("check", lambda state: 1 / (release - 1) and None)

    rig.serve(graph(1))
    run = rig.paused(graph(1))
    rig.deploy(graph(2))
    rig.live()
    answer(run)

    result = rig.finish(run)
    assert (result["_status"], result["shipped"], result["_path"].count("check")) == ("failed", 2, 1)


def test_it_reaches_subgraphs_and_the_items_of_maps(rig):
    def graph(release):
        built = Graph("g").edge(START, "inner", "graphs", "calls").node("inner", order(release))
        built.map("graphs", order(release), over="items", key="orders", item_key="item", result_key="shipped")
        return built.map("calls", lambda item, state: release, over="items", key="calls", concurrency=2)

    rig.serve(graph(1))
    run, *old = rig.start(graph(1), {"items": [1, 2, 3]})
    rig.perform(
        next(send for send in old if rig.redis.hget(rig.key("run", run._uid, "orders"), send.task_id).count("calls"))
    )
    rig.advance(run)
    rig.deploy(graph(2))

    assert rig.finish(run, *rig.live())["_status"] == "paused"
    for question in run.interrupts():
        run.answer(question.id, True)
    result = rig.finish(run)
    assert (result["picked"], result["orders"], result["calls"]) == (2, [2, 2, 2], [1, 2, 2])


class Typed(BaseModel):
    items: list[int]


def mapping(body=lambda item, state: request_human_input("Well?"), over="items"):
    item_key = "item" if isinstance(body, Graph) else None
    return Graph("g").edge(START, "each").map("each", body, over=over, key="out", item_key=item_key)


@pytest.mark.parametrize(
    ("before", "after", "why"),
    [
        (parallel("in", fn=order(1)), parallel("in", fn=parallel("ship")), "it still needs 'pick'"),
        (parallel("in", fn=order(1)), parallel("in"), "has begun as a subgraph, and is one no longer"),
        (mapping(order(1)), mapping(parallel("ship")), "it still needs 'pick'"),
        (mapping(), parallel("each"), "has begun as a map, and is one no longer"),
        (mapping(), mapping(order(1)), "a map of a function, and now maps a graph"),
        (mapping(), mapping(over="others"), "over another list than 'others'"),
        (Graph("g", state=Typed).node("a").edge(START, "a"), parallel("a"), "no longer has a state model"),
    ],
)
def test_what_a_new_version_cannot_carry(rig, before, after, why):
    rig.serve(before)
    run, *_ = rig.start(before, {"items": [1, 2, 3]})

    [verdict] = migration.dry_run(rig.cluster, [program_of(after).topology])
    rig.deploy(after)
    rig.live()

    [obstacle] = verdict.obstacles
    assert why in obstacle and why in run.summary().blocked and rig.moves(run) == []


def test_a_node_that_has_asked_cannot_become_a_subgraph(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))

    rig.deploy(parallel("approve", graph="order", fn=parallel("a")))

    assert "'approve' has asked a question" in run.summary().blocked


def test_a_new_edge_from_a_finished_node_draws_a_warning(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(order(2).node("weigh").edge("pick", "weigh"))

    rig.live()

    [event] = rig.events(run, "graph_migrate")
    assert event.warnings == ["the edge 'pick' -> 'weigh' is new and 'pick' has finished, so it has not fired"]


def test_the_check_finds_the_runs_of_a_dropped_graph_but_not_those_of_other_workers(rig):
    rig.serve(order(1), parallel("a", graph="dropped"))
    rig.serve(parallel("a", graph="elsewhere"))
    for name in ("dropped", "elsewhere"):
        rig.client.submit(name, run_id=name)

    [verdict] = migration.dry_run(rig.cluster, [program_of(order(2)).topology])

    assert verdict.run_id == "dropped" and "the new code has no such graph" in verdict.obstacles[0]


def test_damaged_and_deleted_runs_hold_up_no_other(rig):
    rig.serve(order(1))
    damaged, deleted, sound = (rig.paused(order(1)) for _ in range(3))
    rig.redis.hset(rig.key("run", damaged._uid), "scope/0", "{")
    rig.deploy(order(2))
    rig.before("load", lambda: deleted.delete(force=True))

    rig.live()

    assert rig.moves(sound) and len(rig.client.runs()) == 2
    assert deleted._uid not in str(rig.database.contents().keys())
    [verdict] = migration.dry_run(rig.cluster, [program_of(order(2)).topology])
    assert "damaged" in verdict.obstacles[0]


def test_a_run_that_has_ended_is_not_moved(rig):
    rig.serve(order(1))
    run = rig.paused(order(1))
    rig.deploy(order(2))
    run.cancel()
    request(rig, run)
    rig.live()

    assert (run.status(), rig.moves(run)) == ("cancelled", [])
    with pytest.raises(RunConflict, match="A retry takes it to the current version"):
        migration.migrate(rig.cluster, None, [run.id], unpin=False, timeout=0)


def test_a_subgraph_that_waits_for_a_router_that_is_gone(rig):
    before = parallel("in", fn=parallel("a", fn=lambda state: {"x": 1})).router("in", lambda state: "on", {"on": END})
    rig.serve(before)
    run, send = rig.start(before)
    rig.perform(send)
    assert rig.advance(run)
    rig.deploy(parallel("in", fn=parallel("a")))

    result = rig.finish(run, *rig.live())

    assert (result["_status"], result["x"]) == ("done", 1)


def test_a_run_that_ends_with_a_move_in_its_inbox_is_not_told_to_move_for_ever(rig):
    """It shows as running until its inbox is empty, and each step takes one move out."""
    rig.serve(parallel("a"))
    run, send = rig.start(parallel("a"))
    rig.perform(send)
    rig.deploy(parallel("a", "b"))
    for _ in range(GRACE):
        rig.database.time += 2
        rig._beat()
        rig.migrator.move_orphans()

    for _ in range(3):
        rig.advance(run)
        rig.migrator.move_orphans()

    assert run.status() == "done"
