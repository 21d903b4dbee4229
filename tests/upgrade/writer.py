"""Brings the cases to where they are stored. It uses public names only, so either release can run it.

    python -m tests.upgrade.writer cluster URL [--no-timers]        prints the key prefix
    python -m tests.upgrade.writer checkpoints URL [--no-timers]    prints each run's events

Both need a scratch folder in `WRITING`, and end as a crash would.
"""

import asyncio
import json
import os
import sys
from itertools import islice

from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from tests.tracing.collector import Collector
from tests.upgrade import graphs
from tests.upgrade.cases import EVERYWHERE, ON_A_CLUSTER
from wavegraph import Runner

FORKS = ("fork", "fork-unseen")
SUBMITTED_LATE = ("unseen", "typed-unseen", "pinned-unseen")


def events_so_far(run):
    return list(islice(run.events(), run.summary().seq))


def fill_cluster(cluster, *, with_timers):
    """Start a coordinator and a worker, bring each case to its stored status, and kill them."""
    cases = {name: case for name, case in ON_A_CLUSTER.items() if with_timers or not case.has_timer}
    runs = {}

    def submit(name):
        runs[name] = cluster.client.submit(
            cases[name].graph.name, cases[name].input, run_id=name, **cases[name].options
        )

    def start(name):
        submit(name)
        wait_for(lambda: cases[name].is_ready(events_so_far(runs[name])), name)

    def wait_for_finding(name, kind, count=1):
        def found():
            return sum(each.count or 1 for each in runs[name].explain().findings if each.kind == kind)

        wait_for(lambda: found() >= count, f"{kind!r} in the explanation of {name}")

    def answer_no(name):
        runs[name].answer(runs[name].interrupts()[0].id, False, by="finance")

    with Collector() as collector:
        collector.refusal = 503  # so that the spans stay in Redis
        coordinator = cluster.coordinator(wait=False, **collector.env)
        worker = cluster.worker(
            graphs.__name__, "--queue=default", pool="threads", concurrency=32, WRITING=cluster.folder
        )
        coordinator.wait_for_line("is ready")

        for name, case in cases.items():
            if name not in (*FORKS, *SUBMITTED_LATE) and not case.has_timer:
                start(name)
        wait_for_finding("limited-map", "limit", 2)
        wait_for_finding("behind-limit", "limit")
        runs["cancelled"].cancel()
        answer_no("half-answered")
        runs["fork"] = runs["done"].fork(1, patch=cases["fork"].input, run_id="fork")
        for name in ("cancelled", "half-answered", "fork"):
            assert runs[name].result(PATIENCE)["_status"] == cases[name].status
        wait_for(lambda: collector.refusals, "the coordinator to have read some spans")
        for name, case in cases.items():
            if case.has_timer:
                start(name)
        coordinator.kill()

    answer_no("answer-unseen")
    runs["cancel-unseen"].cancel()
    runs["retry-unseen"].retry()
    Ledger(cluster.folder).open("gate")
    wait_for_finding("outcome-unseen", "pending")
    runs["fork-unseen"] = runs["done"].fork(1, run_id="fork-unseen")
    for name in SUBMITTED_LATE:
        submit(name)
    worker.kill()

    statuses = {name: run.status() for name, run in runs.items()}
    assert statuses == {name: case.status for name, case in cases.items()}, statuses


async def fill_checkpoints(url, *, with_timers):
    """Start each case with a reader that never gets past the first event, so that all stay unread. Then crash."""
    events, streams = {}, []
    for name, case in EVERYWHERE.items():
        if with_timers or not case.has_timer:
            seen = events[name] = []
            streams.append(Runner.arun_graph_streamed(case.graph, case.input, url, name, plugins=[seen.append]))
            await anext(streams[-1])
            await asyncio.to_thread(wait_for, lambda case=case, seen=seen: case.is_ready(seen), name)
    print(
        json.dumps({name: [event.model_dump(mode="json") for event in seen] for name, seen in events.items()}),
        flush=True,
    )
    os._exit(0)


if __name__ == "__main__":
    kind, url, *flags = sys.argv[1:]
    if kind == "cluster":
        with Cluster(url, os.environ["WRITING"]) as cluster:
            fill_cluster(cluster, with_timers="--no-timers" not in flags)
        print(json.dumps(cluster.prefix))
    else:
        asyncio.run(fill_checkpoints(url, with_timers="--no-timers" not in flags))
