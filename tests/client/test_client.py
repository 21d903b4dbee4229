import asyncio
import inspect
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.client import graphs
from tests.client.helpers import at_rest, finding, record_key, unserved
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import (
    AsyncClient,
    AsyncRun,
    Client,
    InterruptAlreadyResolved,
    InvalidInput,
    Run,
    RunConflict,
    StateCollision,
    UnknownGraph,
    UnknownInterrupt,
    WavegraphError,
    WavegraphWarning,
)


def race(count, act):
    """What each of `count` threads got from `act(number)`, be it one of our errors."""
    line = threading.Barrier(count)

    def runner(number):
        line.wait()
        try:
            return act(number)
        except WavegraphError as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(runner, range(count)))


def every_page(fetch, **options):
    pages = [fetch(**options)]
    while pages[-1].cursor:
        pages.append(fetch(**options, cursor=pages[-1].cursor))
    return pages


@pytest.mark.parametrize(("plain", "awaited"), [(Client, AsyncClient), (Run, AsyncRun)])
def test_the_async_face_has_the_same_methods(plain, awaited):
    def methods(kind):
        return {name: inspect.signature(each).parameters for name, each in vars(kind).items() if name[0] != "_"}

    assert methods(awaited) == methods(plain)
    assert [name for name in methods(plain) if not inspect.iscoroutinefunction(getattr(awaited, name))] in (
        ["series", "open"],
        ["events"],
    )


def test_a_service_on_an_event_loop(live):
    async def serve():
        async with AsyncClient(live.url, prefix=live.prefix) as client:
            runs = await asyncio.gather(*(client.submit("double", {"n": n}) for n in range(20)))
            results = await asyncio.gather(*(run.result(PATIENCE) for run in runs))
            fork = await runs[0].fork(0, {"n": 50})
            return [each["n"] for each in results], [event async for event in fork.events()], await fork.explain()

    numbers, events, explanation = asyncio.run(serve())

    assert numbers == [n * 2 for n in range(20)]
    assert (events[-1].state, explanation.status) == ({"n": 100}, "done")


def test_racing_submits_with_one_id_make_one_run(client, gate, ledger):
    ledger.open("mended")

    runs = race(8, lambda _: client.submit("press", gate, run_id="raced"))

    assert [run.result(PATIENCE)["_status"] for run in runs] == ["done"] * 8
    assert ledger.count("draft") == 1


def test_of_racing_submits_with_other_inputs_one_wins(client):
    outcomes = race(8, lambda n: client.submit("double", {"n": n}, run_id="contested"))

    [winner] = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, RunConflict)]
    assert client.get("contested").result(PATIENCE)["n"] == winner * 2


def test_a_repeat_is_judged_by_graph_and_public_input(client):
    first = at_rest(client, "double", {"n": 1, "m": 2, "_key": "a"}, run_id="repeated")

    assert client.submit("double", {"_key": "b", "m": 2, "n": 1}, run_id="repeated").summary() == first.summary()
    with pytest.raises(RunConflict, match="a run of the graph 'double'"):
        client.submit("spin", {"n": 1, "m": 2}, run_id="repeated")


@pytest.mark.parametrize("run_id", ["a b", "../x", "{tag}:*", "潮\x00\n", "-", "x" * 200])
def test_any_id_will_do(client, run_id):
    client.submit("double", {"n": 1}, run_id=run_id)

    assert client.get(run_id).result(PATIENCE)["_run_id"] == run_id


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_client_that_has_waited_works_on_both_sides_of_a_fork(client):
    def work(n):
        for _ in range(5):
            assert client.submit("double", {"n": n}).result(PATIENCE)["n"] == n * 2

    work(0)
    children = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in (1, 2)]
    for child in children:
        child.start()
    work(3)
    for child in children:
        child.join(PATIENCE)

    assert [child.exitcode for child in children] == [0, 0]


def test_runs_are_paged_newest_first_while_more_arrive(cluster):
    client = cluster.client
    for n in range(7):
        client.submit(graphs.double if n % 2 else graphs.spin, run_id=str(n))

    first = client.runs(limit=3)
    client.submit(graphs.spin, run_id="late")
    second = client.runs(limit=3, cursor=first.cursor)
    third = client.runs(limit=3, cursor=second.cursor)

    assert [[run.id for run in page] for page in (first, second, third)] == [["6", "5", "4"], ["3", "2", "1"], ["0"]]
    assert third.cursor is None
    assert [[run.id for run in page] for page in every_page(client.runs, graph="double", limit=3)] == [["5", "3", "1"]]


def test_a_damaged_run_does_not_spoil_the_list(cluster, redis_server):
    first, second, third = (cluster.client.submit(graphs.spin) for _ in range(3))
    redis_server.client.set(record_key(cluster, first, "events"), "?")
    redis_server.client.set(record_key(cluster, second), "?")

    assert [run.id for run in cluster.client.runs()] == [third.id, first.id]


def test_runs_are_listed_under_their_present_status(client, gate, ledger):
    run = at_rest(client, "press", gate)
    assert client.runs("press", "failed")[0] == run.summary()

    ledger.open("mended")
    run.retry()
    run.result(PATIENCE)

    assert client.runs("press", "done")[0].id == run.id
    assert run.id not in [each.id for each in client.runs(status="failed")]


def test_a_reader_who_reconnects_over_and_over_misses_nothing(client, gate, ledger):
    run, seen = client.submit("talk", gate | {"words": 600}), []

    while more := list(islice(run.events(after=seen[-1].seq if seen else 0), 7)):
        seen += more
        if len(seen) > 280:
            ledger.open("go")

    assert [event.data for event in seen if event.type == "node_stream"] == list(range(600))
    assert [event.seq for event in seen] == list(range(1, run.summary().seq + 1))
    assert seen == list(run.events())


def test_a_wait_that_runs_out_leaves_the_run_going(client, gate, ledger):
    run = client.submit("slow", gate)

    with pytest.raises(TimeoutError, match="has no result after 0 s"):
        run.result(timeout=0)
    ledger.open("go")

    assert run.result(PATIENCE)["wait"] is True


def test_a_collision_is_raised_by_result(client):
    with pytest.raises(StateCollision, match="'a' and 'b' both wrote 'k'"):
        client.submit("clash").result(PATIENCE)


def test_no_result_is_stale_after_an_answer_or_a_retry(live, client, gate, ledger):
    paused, failed = at_rest(client, "approval", {"title": "Tides"}), at_rest(client, "press", gate)
    ledger.open("mended")

    live.leader.freeze()
    try:
        [question] = paused.interrupts()
        paused.answer(question.id, False)
        with pytest.raises(InterruptAlreadyResolved):
            paused.answer(question.id, "no boolean")
        failed.retry()
        for run, news in ((paused, "An answer is recorded"), (failed, "A retry is recorded")):
            assert (run.status(), run.interrupts()) == ("running", [])
            assert news in finding(run, "pending").text
            assert "out of ink" not in str(run.explain())
            with pytest.raises(TimeoutError):
                run.result(timeout=0)
    finally:
        live.leader.thaw()

    assert (paused.result(PATIENCE)["ok"], failed.result(PATIENCE)["_status"]) == (False, "done")


def test_of_racing_answers_one_counts(client):
    run = at_rest(client, "survey", {"items": ["n"]})
    [question] = run.interrupts()

    outcomes = race(8, lambda n: client.get(run.id).answer(question.id, n))

    assert run.result(PATIENCE)["out"] == [outcomes.index(None)]
    assert sum(isinstance(each, InterruptAlreadyResolved) for each in outcomes) == 7


def test_a_refused_answer_leaves_the_question_open(client):
    run = at_rest(client, "approval", {"title": "Tides"})
    [question] = run.interrupts()

    with pytest.raises(InvalidInput, match="is not of type 'boolean'"):
        run.answer(question.id, "sure")
    with pytest.raises(UnknownInterrupt, match=f"Did you mean '{question.id}'"):
        run.answer(question.id[:-1], True)

    assert (run.status(), run.interrupts()) == ("paused", [question])


def test_of_racing_retries_one_gives_a_turn(client, gate, ledger):
    run = at_rest(client, "press", gate)
    ledger.open("mended")

    race(8, lambda _: run.retry())

    assert (run.result(PATIENCE)["_status"], ledger.count("print")) == ("done", 2)


def test_retry_keeps_the_idempotency_key_unless_fresh_and_takes_private_keys(client, gate, ledger):
    run = at_rest(client, "press", gate | {"_key": 1})
    with pytest.warns(WavegraphWarning, match="'_key'"):
        run.retry()
    run.result(PATIENCE)
    ledger.open("mended")
    run.retry(fresh=True, private={"_key": 1})

    assert run.result(PATIENCE)["had_key"] is True
    first, second, third = ledger.notes("print")
    assert first == second != third


def test_retry_is_refused_while_a_run_is_going_and_for_a_node_that_did_not_fail(client):
    with pytest.raises(RunConflict, match="is paused"):
        at_rest(client, "approval", {"title": "Tides"}).retry()
    with pytest.raises(RunConflict, match="Did you mean 'charge'"):
        at_rest(client, "rescued").retry(nodes=["chrage"])


def test_cancel_needs_no_worker_and_empties_the_queue(client):
    graph = unserved(3)
    run = client.submit(graph)
    finding(run, "no_worker")

    assert run.cancel() is True
    assert run.result(PATIENCE)["_status"] == "cancelled"
    assert run.cancel() is False
    assert graph.name not in [queue.graph for queue in client.workers().queues]


def test_the_inbox_pages_through_the_open_questions_of_all_runs(live, client, redis_server):
    runs = [at_rest(client, "approval", {"title": f"No. {n}"}) for n in range(7)]
    runs[1].answer(runs[1].interrupts()[0].id, True)
    runs[2].cancel()
    expected = [run.interrupts()[0] for run in (runs[0], *runs[4:])]
    redis_server.client.hset(record_key(live, runs[3]), "run/", "{")

    pages = every_page(client.interrupts, limit=2)

    assert [each for page in pages for each in page if each.run_id in {run.id for run in runs}] == expected
    assert max(map(len, pages)) == 2
    assert expected[0].question == "Publish No. 0?"


def test_workers_show_their_graphs_and_load(client, gate, ledger):
    def narrow():
        return next(each for each in client.workers().workers if each.queues == ["narrow"])

    wait_for(lambda: narrow().busy == 0)
    client.submit("narrow", gate)
    ledger.wait_for_call("wait")

    assert (narrow().pool, narrow().slots, narrow().busy) == ("threads", 1, 1)
    assert narrow().graphs["narrow"] == client.describe("narrow").version
    assert len(client.workers().coordinators) == 1


def test_a_published_graph_describes_itself(client):
    info = client.describe("typed")

    assert (info.input_schema["required"], info.versions) == (["topic"], [info.version])
    assert info.nodes == ["count"]
    assert client.submit("typed", graphs.Order(topic="tides")).describe() == info
    assert "typed" in client.graphs()
    with pytest.raises(UnknownGraph, match="has no version 'abc'"):
        client.describe("typed", version="abc")


def test_an_async_client_waits_for_a_bulk_action(live):
    async def main():
        async with AsyncClient(live.url, prefix=live.prefix) as client:
            run = await client.submit("approval", {"title": ""})
            action = await client.cancel_all(search=run.id)
            action = await client.bulk_action(action.id, wait=PATIENCE)
            return action.status, action.acted, (await run.result(PATIENCE))["_status"]

    assert asyncio.run(main()) == ("done", 1, "cancelled")
