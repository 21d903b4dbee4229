"""A coordinator of the previous release, beside a run that sleeps."""

from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer

napper = Graph("napper").node("nap", lambda state, ctx: ctx.sleep(0.1)).edge(START, "nap")


def test_it_leaves_the_run_unharmed_before_and_after_the_timer(cluster, redis_server, release):
    old = cluster.coordinator(release=release, wait=False)
    cluster.worker(__name__, pool="threads")
    run = cluster.client.submit("napper")
    key = f"{cluster.prefix}:run:{run._uid}"

    def holds(fact):
        return any(f'"{fact}"' in each for each in redis_server.client.lrange(f"{key}:inbox", 0, -1))

    old.wait_for_line("newer")
    assert holds("asked")
    Advancer(cluster.client._cluster.database, lambda sends: None).advance(run._uid)
    asleep = redis_server.client.hgetall(key)
    wait_for(lambda: holds("woke"), "the old coordinator to fire the timer")
    wait_for(lambda: "'waits', which every live coordinator is too old for" in str(run.explain()))
    assert redis_server.client.hgetall(key) == asleep

    cluster.coordinator(wait=False)

    assert run.result(PATIENCE)["_status"] == "done"
