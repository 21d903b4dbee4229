"""Failures that the engine finds are logged by the driver, once."""

import threading

from tests.protocol.rig import parallel


def logged(caplog):
    return [(each.levelname, each.node, each.attempt) for each in caplog.records if each.name == "wavegraph.nodes"]


def test_a_coordinator_logs_each_timeout_once(rig, caplog):
    run, send = rig.start(parallel("slow", timeout=2, retries=1, backoff=0))
    rig.database.around = lambda name, _, call: (name == "commit" and call(), call())[1]  # Each commit is replayed.

    send, *_ = rig.wait(5, renewing=[rig.claim(send)])
    rig.wait(5, renewing=[rig.claim(send)])

    assert run.status() == "failed"
    assert logged(caplog) == [("WARNING", "slow", 1), ("ERROR", "slow", 2)]


def test_a_timeout_in_one_process_is_logged(caplog):
    released = threading.Event()

    parallel("slow", fn=lambda state: released.wait() and None, timeout=0.01).run()
    released.set()

    assert logged(caplog) == [("ERROR", "slow", 1)]
    assert "TimeoutError: still running after timeout=0.01" in caplog.text


def test_what_a_node_raises_is_not_logged_again_by_the_coordinator(rig, caplog):
    run, send = rig.start(parallel("bad", fn=lambda state: 1 / 0))

    rig.finish(run, send)

    assert logged(caplog) == [("ERROR", "bad", 1)]
