"""Real processes and commands, through a rotation."""

import json

from tests.encryption.keys import OLD
from tests.support.waiting import PATIENCE
from wavegraph import START, Graph, request_human_input

graph = Graph("asking").node("ask", lambda state: {"answer": request_human_input(state["text"])}).edge(START, "ask")


def test_a_key_is_rotated_under_a_live_run_and_then_dropped(cluster, use_keys):
    def start(*keys):
        for process in cluster.processes:
            process.popen.terminate()
            process.wait()
        cluster.env["WAVEGRAPH_ENCRYPTION_KEYS"] = ",".join(keys)
        cluster.coordinator(wait=False)
        cluster.worker(__name__, pool="threads")
        return use_keys(*keys)

    old = start(OLD)
    run = cluster.client.submit("asking", {"text": "Well?"})
    [question] = run.result(PATIENCE)["_interrupts"]

    new = start(cluster.command("keygen").stdout.strip(), OLD)
    run.answer(question["id"], "yes")
    assert run.result(PATIENCE)["answer"] == "yes"
    in_use = cluster.command("keys", old)
    run.delete()
    unused = cluster.command("keys", "--reencrypt", "--json")

    assert (in_use.returncode, "needed by run (1)" in in_use.stdout) == (1, True)
    assert {use["id"]: use["can_be_dropped"] for use in json.loads(unused.stdout)["keys"]} == {new: False, old: True}
