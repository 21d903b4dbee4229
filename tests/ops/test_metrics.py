"""The real scripts under a clock that the test sets, so every figure is known exactly."""

import json
import re

from tests.manual.pages import samples
from tests.ops.scraping import Scrape
from tests.protocol.rig import LEASE, parallel
from tests.support.processes import ROOT
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer
from wavegraph.store.members import Member, Members


def run_to_its_end(rig, graph, state=None):
    return rig.finish(*rig.start(graph, state))


def test_counters_are_zero_before_the_first_run(rig):
    rig.publish(parallel("a"))

    scrape = Scrape(rig.client)

    assert [sample.value for sample in scrape.matching("runs_ended_total", graph="g")] == [0] * 4
    assert scrape("leases_expired_total") == scrape("wave_duration_seconds_count") == 0


def test_runs_are_counted_by_graph_and_status_and_no_label_names_one(rig):
    run_to_its_end(rig, parallel("a"))
    run_to_its_end(rig, parallel("a"))
    run_to_its_end(rig, parallel("a", graph="bad", fn=lambda state: 1 / 0))
    run_to_its_end(rig, Graph("asks").ask("ask", "Well?", key="ok").edge(START, "ask"))
    running = rig.client.submit("g", run_id="order-17")

    scrape = Scrape(rig.client)

    held = {(each.labels["graph"], each.labels["status"]): each.value for each in scrape.matching("runs") if each.value}
    assert held == {("g", "done"): 2, ("g", "running"): 1, ("bad", "failed"): 1, ("asks", "paused"): 1}
    assert (scrape("runs_started_total", graph="g"), scrape("runs_ended_total", graph="g", status="done")) == (3, 2)
    assert scrape("runs_ended_total", graph="bad", status="failed") == scrape("node_errors_total", graph="bad") == 1
    assert scrape("open_questions") == 1
    assert running.id not in scrape.text and running._uid not in scrape.text


def test_a_wave_includes_queueing_and_a_node_does_not(rig):
    run, send = rig.start(parallel("a"))
    rig.database.time += 20
    holder = rig.claim(send)
    rig.database.time += 2.5
    holder.succeed()
    rig.advance(run)

    scrape = Scrape(rig.client)

    assert (scrape("node_duration_seconds_sum", node="a"), scrape("wave_duration_seconds_sum")) == (2.5, 22.5)
    assert [scrape("node_duration_seconds_bucket", le=le) for le in ("1", "2.5", "+Inf")] == [0, 1, 1]
    assert [scrape("wave_duration_seconds_bucket", le=le) for le in ("10", "30", "+Inf")] == [0, 1, 1]


def test_a_subgraphs_nodes_are_named_by_their_path_and_a_map_is_one_node(rig):
    graph = Graph("outer").node("inner", parallel("a")).map("each", lambda item: item, over="items", key="out")
    run_to_its_end(rig, graph.edge(START, "inner", "each"), {"items": [1, 2, 3]})

    scrape = Scrape(rig.client)

    counts = {each.labels["node"]: each.value for each in scrape.matching("node_duration_seconds_count")}
    assert counts == {"inner": 1, "inner/a": 1, "each": 1}
    assert scrape("wave_duration_seconds_count") == 1


def test_neither_a_rival_coordinator_nor_a_lost_reply_counts_twice(rig):
    rig.publish(parallel("a"))
    rig.lose_replies()
    run, send = rig.start(parallel("a"))
    rig.perform(send)
    rival = Advancer(rig.database, rig.sends.extend)
    rig.before("commit", lambda: (rig.lose_replies(), rival.advance(run._uid)))
    rig.advance(run)

    scrape = Scrape(rig.client)

    assert scrape("runs_started_total") == scrape("runs_ended_total", status="done") == 1
    assert scrape("node_duration_seconds_count") == scrape("wave_duration_seconds_count") == 1


def test_a_lease_expires_by_silence_or_death_but_not_by_a_drain(rig):
    _, silent, dead, drained = rig.start(parallel("a", "b", "c"))
    rig.claim(silent)
    rig.claim(dead).renew("dead")
    rig.claim(drained).renew("handed_back")
    assert Scrape(rig.client)("leases_expired_total") == 1

    rig.wait(3 * LEASE)

    assert Scrape(rig.client)("leases_expired_total") == 2


def test_queues_and_processes_are_shown_as_they_are_now(rig):
    _, first, *_ = rig.start(parallel("a", "b", "c"))
    rig.database.time += 7
    worker = Member("worker", queues=[first.queue], slots=4)
    for member in (worker, Member("coordinator"), Member("coordinator")):
        Members(rig.database).beat(member, LEASE)
    rig.claim(first, worker.id)

    scrape = Scrape(rig.client)
    assert [scrape(name) for name in ("coordinators", "workers", "worker_slots", "worker_slots_busy")] == [2, 1, 4, 1]
    assert [scrape(f"queue_{name}", queue="default") for name in ("depth", "age_seconds", "workers")] == [2, 7, 1]

    rig.database.time += LEASE + 1
    scrape = Scrape(rig.client)
    assert [scrape(name) for name in ("coordinators", "workers", "queue_workers", "queue_depth")] == [0, 0, 0, 2]


def test_counts_outlast_their_runs_and_go_with_their_version(rig):
    old = rig.publish(parallel("a"))
    run_to_its_end(rig, parallel("a"))
    rig.wait(3)
    rig.database.time += 100
    rig.retention.collect(60)
    scrape = Scrape(rig.client)
    assert (scrape("runs", status="done"), scrape("runs_ended_total", status="done")) == (0, 1)

    rig.publish(parallel("b"))
    rig.retention.collect(60)

    assert old not in Scrape(rig.client).text + str(rig.database.contents())


def test_a_huge_graph_makes_few_series_and_loses_no_count(rig):
    run, *sends = rig.start(parallel(*(f"n{number}" for number in range(300))))
    for send in sends:
        rig.claim(send).succeed()
    rig.advance(run)

    counts = Scrape(rig.client).matching("node_duration_seconds_count")

    assert len(counts) == 251
    assert sum(sample.value for sample in counts) == 300


def test_damaged_metrics_fail_no_run_and_hide_no_others(rig):
    rig.redis.set(rig.key("version", rig.publish(parallel("a")), "metrics"), "junk")

    assert run_to_its_end(rig, parallel("a"))["_status"] == "done"
    assert Scrape(rig.client)("runs", status="done") == 1


def test_promtool_accepts_the_output_whatever_the_names(rig, promtool):
    name = 'a "b" \\ {c} é'
    run_to_its_end(rig, parallel(name, graph=name))

    scrape = Scrape(rig.client)

    promtool("check", "metrics", stdin=scrape.text)
    assert scrape("node_duration_seconds_count", graph=name, node=name) == 1


def test_the_rules_and_the_manual_know_the_metrics_that_exist(rig):
    def named_in(path):
        return set(re.findall(r"\bwavegraph_\w+", (ROOT / path).read_text()))

    families = Scrape(rig.client).families
    names = {family.name + ("_total" if family.type == "counter" else "") for family in families}

    assert named_in("ops/prometheus/rules.yml") <= names
    assert {name.removesuffix("_bucket") for name in named_in("docs/monitoring.md")} == names


def test_the_manuals_query_gives_the_slowest_twentieth(promtool, tmp_path):
    [query] = samples(ROOT / "docs/monitoring.md", "promql")
    series = [
        {"series": f'wavegraph_node_duration_seconds_bucket{{graph="g", node="a", le="{le}"}}', "values": f"0+{each}x9"}
        for le, each in [("1", 90), ("2", 100), ("+Inf", 100)]
    ]
    answer = {"labels": '{graph="g", node="a"}', "value": 1.5}
    expected = {"expr": f"round({query}, 0.25)", "eval_time": "9m", "exp_samples": [answer]}
    (tmp_path / "query.yml").write_text(
        json.dumps({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [expected]}]})
    )

    promtool("test", "rules", tmp_path / "query.yml")
