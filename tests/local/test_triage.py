"""The support-triage example."""

import asyncio
import json
import subprocess
import sys

import pytest

from examples.triage import MOST_DRAFTS, support
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE
from wavegraph import Runner

EXAMPLE = ROOT / "examples" / "triage.py"
MESSAGE = "I was charged twice and want a refund"
ARTICLE = "A charge made in error is refunded to your card within five working days."
LAP = ["synthesize", "answer", "review"]
PATH = ["triage", "search", *LAP, "revise", *LAP, "revise", *LAP, "answer"]


@pytest.mark.parametrize(
    ("message", "path", "reply"),
    [
        ("Thanks!", ["triage", "answer"], "Thank you for writing."),
        ("My parcel is late", ["triage", "search", "synthesize", "answer"], "Your order's page shows where"),
    ],
)
def test_a_safe_reply_goes_out_without_review(message, path, reply):
    result = support.run({"message": message})

    assert (result["_status"], result["_path"]) == ("done", path)
    assert result["reply"].startswith(reply)


@pytest.mark.parametrize("approve", [True, False])
def test_the_last_draft_can_be_approved_and_is_never_sent_otherwise(approve, url_of):
    url = url_of("file")
    asyncio.run(Runner.arun_graph(support, {"message": "Do you sell hats?"}, url, "t"))
    for verdict in [False] * (MOST_DRAFTS - 1) + [approve]:
        result = asyncio.run(Runner.arun_graph_from_checkpoint(url, "t", {"approve": verdict}))

    assert (result["_status"], "reply" in result) == (("done", True) if approve else ("failed", False))


def test_reject_reject_approve_on_postgres(postgres, thread):
    def command(*arguments):
        line = [sys.executable, EXAMPLE, postgres, thread, *arguments]
        done = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE)
        return (done.stdout + done.stderr).strip()

    assert command("open", MESSAGE) == f"Send this? {ARTICLE}"
    assert command("reject", "Sorry.") == f"Send this? {ARTICLE} Sorry."
    assert command("reject", "Call us.") == f"Send this? {ARTICLE} Sorry. Call us."
    assert command("approve") == f"Sent: {ARTICLE} Sorry. Call us."
    assert "no longer open" in command("approve")
    assert asyncio.run(Runner.arun_graph_from_checkpoint(postgres, thread))["_path"] == PATH


def test_reject_reject_approve_on_the_cluster(cluster):
    cluster.coordinator(wait=False)
    cluster.worker(EXAMPLE, pool="threads", concurrency=1)
    run = cluster.client.submit("support-triage", {"message": MESSAGE})
    script = (
        "import json, sys, wavegraph; wavegraph.Client().get(sys.argv[1]).answer(sys.argv[2], json.loads(sys.argv[3]))"
    )

    for verdict in [{"approve": False, "add": "Sorry."}, {"approve": False, "add": "Call us."}, {"approve": True}]:
        [question] = run.result(PATIENCE)["_interrupts"]
        answering = cluster.start(sys.executable, "-c", script, run.id, question["id"], json.dumps(verdict))
        assert answering.wait() == 0
    result = run.result(PATIENCE)

    assert (result["_status"], result["_path"], result["reply"]) == ("done", PATH, f"{ARTICLE} Sorry. Call us.")
