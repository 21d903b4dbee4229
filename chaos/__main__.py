"""`python -m chaos`. The exit code is 1 if the audit finds a promise broken, or a process died."""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, redirect_stdout
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from chaos import audit, faults, order_audit, papers, schedules, series, shop, store_audit, witness
from chaos.cases import FATES, Case, Order
from chaos.fleet import WORKERS, Fleet
from chaos.graphs import EXPECTED, QUOTA
from chaos.readings import Reader
from chaos.stores import Stores
from chaos.users import Users
from tests.support.cluster import Cluster
from tests.support.processes import clean_environment
from tests.support.redis_server import RedisServer
from tests.support.sentinels import WatchedRedis
from tests.support.waiting import wait_for
from wavegraph import Client

KINDS = ["order", *EXPECTED, "series", "paper"]
FAULTS_FOR_EACH_OF_THE_SHOP = 10
FAULTS_FOR_EACH_OF_THE_STORES = 7


def read_options():
    parser = argparse.ArgumentParser("python -m chaos", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="runs to submit")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="the graphs, which take turns")
    parser.add_argument("--pool", nargs="+", choices=WORKERS, default=WORKERS, help="of the four workers, in turn")
    parser.add_argument("--faults", type=int, default=200, help="faults to inject meanwhile")
    parser.add_argument("--deploys", type=int, default=8, help="new releases to roll out meanwhile")
    parser.add_argument("--interval", type=float, default=1, help="mean seconds between faults")
    parser.add_argument("--lease", type=float, default=2, help="WAVEGRAPH_LEASE_SECONDS")
    parser.add_argument("--replicas", type=int, default=1, help="WAVEGRAPH_WAIT_FOR_REPLICAS; 0 may lose runs")
    parser.add_argument("--patience", type=float, default=60, help="seconds without progress that count as stuck")
    parser.add_argument("--seed", type=int, default=1, help="fixes the runs and the draws, though not the timing")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if all went well")
    parser.add_argument("--redis-only", action="store_true", help="no archive, blob store, papers or encryption")
    options = parser.parse_args()
    if options.redis_only:
        options.kinds = [kind for kind in options.kinds if kind != "paper"] or parser.error("papers need a blob store")
    return options


def inject(fleet, stores, options):
    rng = random.Random(options.seed)
    with ThreadPoolExecutor(32) as threads, ThreadPoolExecutor(1) as operator:
        healing = []
        deploys = Counter(options.faults * (n + 1) // (options.deploys + 1) for n in range(options.deploys))
        for number in range(options.faults):
            healing += [operator.submit(fleet.deploy) for _ in range(deploys[number])]
            time.sleep(rng.uniform(0, 2 * options.interval))
            if fleet.is_over:  # Ctrl-C
                break
            healing.append(threads.submit(faults.strike(fleet, rng)))
            if number % FAULTS_FOR_EACH_OF_THE_SHOP == 1:
                healing.append(threads.submit(faults.strike_shop, fleet))
            if stores and number % FAULTS_FOR_EACH_OF_THE_STORES == 2:
                healing.append(threads.submit(stores.strike, rng.uniform(0.25, 2) * options.lease))
        fleet.is_calm = True
        for each in healing:
            each.result()


def submit(users, fleet, injecting, options):
    """In step with the faults, so that there is work to hit from the first to the last."""
    rng, kinds, fates = random.Random(options.seed), cycle(options.kinds), cycle(FATES)
    paper_fates = cycle(papers.FATES)
    for number in range(options.runs):
        while number * options.faults > (len(fleet.blows) + 1) * options.runs and not injecting.done():
            users.attend()
            time.sleep(0.1)
        name, kind = f"run-{number}", next(kinds)
        if kind == "order":
            users.submit(Order.drawn(name, next(fates), rng))
        elif kind == "paper":
            users.submit(papers.Paper(name, kind, rng.randrange(1000), fate=next(paper_fates)))
        else:
            users.submit(series.Turn.drawn(name, rng) if kind == "series" else Case(name, kind, rng.randrange(1000)))
        if number * options.faults >= (len(fleet.blows) - 1) * options.runs:  # It catches up after an outage.
            time.sleep(0.8 * options.interval * options.faults / options.runs)
        if number % 5 == 0:
            users.attend()
        if number % 100 == 99:
            print(f"{number + 1} runs submitted, {len(fleet.blows)} faults so far", file=sys.stderr)


def settings_of(folder, options, broker, stores):
    return {
        "WAVEGRAPH_LEASE_SECONDS": options.lease,
        "WAVEGRAPH_MIGRATE_AFTER_SECONDS": options.lease / 2,
        "WAVEGRAPH_WAIT_FOR_REPLICAS": options.replicas,
        witness.VARIABLE: folder / "testimony",
        shop.VARIABLE: broker.url,
        **(stores.settings if stores else {}),
    }


@contextmanager
def clients_of(cluster):
    """One with the archive and one without. Meanwhile this process has the settings of the cluster's own."""
    with patch.dict(os.environ, clean_environment(**cluster.env), clear=True), closing(Client()) as client:
        os.environ.pop("WAVEGRAPH_ARCHIVE", None)
        with closing(Client()) as without_archive:
            yield client, without_archive


class Outcome(NamedTuple):
    cases: list
    carried: dict
    """By series."""
    times: range
    """Those at which the schedules had to fire."""
    fleet: Fleet
    deaths: list
    """The logs of the processes that died unprovoked."""
    stores: Stores | None
    remains: store_audit.Remains | None


def storm(folder, options):
    with (
        (folder / "last-words.log").open("w") as last_words,
        redirect_stdout(last_words),
        WatchedRedis(folder / "redis", "--appendfsync", "always") as redis,
        RedisServer(folder / "shop") as broker,
        nullcontext() if options.redis_only else Stores(folder / "s3") as stores,
        Cluster(redis.url, folder, **settings_of(folder, options, broker, stores)) as cluster,
        clients_of(cluster) as (client, without_archive),
        ThreadPoolExecutor(2) as threads,
    ):
        fleet = Fleet(redis, cluster, options.lease, options.pool)
        reader = Reader(fleet, cluster.prefix, client, without_archive)
        users = Users(client, reader.archived)
        scheduled_from = schedules.start(client)
        injecting = threads.submit(inject, fleet, stores, options)
        reading = stores and threads.submit(reader.keep_reading)
        try:
            submit(users, fleet, injecting, options)
            while not injecting.done():
                users.attend()
                time.sleep(0.1)
            injecting.result()
            times = schedules.times_between(scheduled_from, time.time())
            users.wait_for_all(options.patience)
            schedules.wait_for_all(times, folder / "testimony", options.patience)
            wait_for(partial(schedules.stop, client), "the schedules to stop")
            users.take_leftovers(options.patience)
            users.look_for_all()
            remains = stores and store_audit.collect(users.cases, stores, reader, client, options.patience)
        finally:
            fleet.is_over = True
        if reading:
            reading.result()
        deaths = [str(process.log) for process in fleet.deaths()]
        return Outcome(users.cases, users.read_series(), times, fleet, deaths, stores, remains)


def tally(names):
    counts = Counter(names)
    return f"{counts.total()}: " + ", ".join(f"{count} {name}" for name, count in counts.most_common())


def spread(seconds):
    if not seconds:
        return "none measured"
    return f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s, of {len(seconds)}"


def report_on(stores, cases, remains):
    return {
        "outages of the stores": tally(stores.outages),
        "once archived, a paper": tally(case.fate for case in papers.among(cases) if case.is_revisited),
        **store_audit.totals(cases, remains),
    }


def main():
    options, began = read_options(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="wavegraph-chaos-"))
    (folder / "testimony").touch()
    cases, carried, times, fleet, deaths, stores, remains = storm(folder, options)
    blows, deploys = fleet.blows, fleet.deploys
    testimony = witness.testimony(folder / "testimony")
    violations = audit.violations(cases, testimony) | order_audit.violations(cases, testimony)
    violations |= series.violations(cases, carried)
    violations |= schedules.violations(times, testimony)
    violations |= store_audit.violations(cases, testimony, remains) if stores else {}
    violations["processes that died unprovoked"] = deaths
    every, undisturbed = audit.recoveries(testimony, blows + deploys, options.lease)
    moves, fullest = audit.moves(cases), max((inside for _, inside in audit.crowds(cases)), default=0)
    goal = options.lease + 2
    orders = [case.status for case in cases if isinstance(case, Order)]
    report = {
        "runs": f"{options.runs}, seed {options.seed}, in {time.monotonic() - began:.0f} s",
        "workers": tally(seat.role for seat in fleet.seats if seat.role in WORKERS),
        "faults": tally(blow.kind for blow in blows),
        "kills of the shop's worker": fleet.shop_faults,
        "orders": f"{tally(orders)}; {order_audit.totals(cases, testimony)}",
        "turns of series": tally(case.status for case in cases if isinstance(case, series.Turn)),
        **(report_on(stores, cases, remains) if stores else {}),
        "deploys": f"{len(deploys)}: {sum(map(bool, moves))} runs moved, one of them {max(moves, default=0)} times",
        "scheduled times": f"{len(times)} for each of {len(schedules.NAMES)} schedules",
        "most inside the limit": f"{fullest} of {QUOTA.concurrent}",
        **{name: " ".join([str(len(found)), *found[:5]]) for name, found in violations.items()},
        "repeated node starts": f"{len(audit.repeats(testimony))} of {sum(x['kind'] == 'start' for x in testimony)}",
        "retries after 3 lost starts": sum(case.retries for case in cases),
        "recovery": f"{spread(undisturbed)}; {sum(each > goal for each in undisturbed)} over lease + 2 = {goal:g} s",
        "recovery, outages included": spread(every),
    }
    for name, value in report.items():
        print(f"{name:32}{value}")
    has_failed = any(violations.values())
    if has_failed or options.keep:
        print(f"The logs and Redis's data are in {folder}")
    else:
        shutil.rmtree(folder)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
