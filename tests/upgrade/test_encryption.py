"""The previous release knows nothing of keys, and must leave what is encrypted to a process that has one."""

from tests.encryption.keys import NEW
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph

asking = Graph("asking").ask("ask", "Well?", key="answer").node("echo", lambda state: {"echo": state["answer"]})
asking.edge(START, "ask").edge("ask", "echo")


def test_old_processes_harm_no_run_that_is_encrypted_wholly_or_in_part(cluster, release, monkeypatch):
    coordinator = cluster.coordinator(release=release, wait=False)
    worker = cluster.worker(__name__, pool="threads", release=release)
    plain = cluster.client.submit("asking")
    plain.result(PATIENCE)

    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", NEW)
    plain.answer(plain.interrupts()[0].id, "x" * 100)
    encrypted = cluster.client.submit("asking")
    wait_for(lambda: coordinator.output().count("left to a newer") >= 2, "the old coordinator to meet both")
    cluster.coordinator(WAVEGRAPH_ENCRYPTION_KEYS=NEW)
    worker.wait_for_line("left to a newer")
    cluster.worker(__name__, pool="threads", WAVEGRAPH_ENCRYPTION_KEYS=NEW)

    encrypted.answer(encrypted.result(PATIENCE)["_interrupts"][0]["id"], "x" * 100)
    assert [run.result(PATIENCE)["echo"] for run in (plain, encrypted)] == ["x" * 100] * 2
