"""A process acts on what it has heard from a primary, and meanwhile a failover takes Redis back."""

from tests.protocol.rig import LEASE, parallel, snapshot
from wavegraph.store.leases import Leases
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask


def test_a_commit_does_not_use_up_a_fact_that_took_the_place_of_the_one_it_read(own_rig):
    rig = own_rig
    run, *sends = rig.start(parallel("a", "b"))
    a, b = map(rig.claim, sends)
    roll_back = snapshot(rig)
    a.emit()

    def fail_over():
        roll_back()
        rig.database.time += 0.001
        b.succeed(b=2)

    rig.before("commit", fail_over)
    rig.advance(run)
    a.succeed(a=1)

    result = rig.finish(run)
    assert (result["a"], result["b"]) == (1, 2)


def test_a_node_that_was_stopped_for_a_cancel_that_is_then_lost_starts_again(own_rig):
    rig, slots, starts = own_rig, Threads(), []
    leases = Leases(rig.database, "worker", LEASE)

    def node(state, ctx):
        starts.append(ctx.attempt)
        if len(starts) == 1:
            roll_back = snapshot(rig)
            run.cancel()
            rig.advance(run)
            [token] = leases.renew(dict.fromkeys(rig.redis.hkeys(rig.key("holdings", "worker")), "alive"))
            slots.stop(token, 0)
            roll_back()
        return {"is_whole": not ctx.cancelled}

    run, send = rig.start(parallel("a", fn=node))
    NodeTask(rig.database, leases, rig.programs, slots)(send.uid, send.task_id)

    assert (rig.finish(run)["is_whole"], starts) == (True, [1, 1])
