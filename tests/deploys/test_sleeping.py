"""Deploys while a node sleeps."""

from tests.protocol.test_sleepers import YEAR, nap, napper, settle, skip, wake_times
from wavegraph import START, Graph, request_human_input


def test_a_sleeping_run_moves_keeps_its_time_and_meets_the_waits_that_were_added(rig):
    def longer(state, ctx):
        ok = request_human_input("Well?")
        ctx.step("cool off", ctx.sleep, 60)
        ctx.sleep(2 * YEAR)
        return {"ok": ok}

    rig.serve(napper())
    run = settle(rig, rig.submit(napper()))
    [due] = wake_times(rig, run)
    new = rig.deploy(napper(longer, retries=1))

    assert rig.live() == [] and rig.moves(run)[0][1] == new

    assert skip(rig, run, due - rig.database.time).status() == "paused"
    run.answer(run.interrupts()[0].id, True)
    assert skip(rig, settle(rig, run), 60).result(0)["ok"] is True
    assert wake_times(rig, run) == [due, due + 60]


def test_a_sleeping_function_cannot_become_a_subgraph(rig):
    rig.serve(napper())
    run = settle(rig, rig.submit(napper()))
    rig.deploy(napper(Graph("inner").node("a", nap).edge(START, "a")))

    rig.live()

    assert rig.moves(run) == [] and "'nap' has asked a question or begun a wait" in run.summary().blocked
