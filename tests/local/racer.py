"""Eight processes that do one thing at the same moment. They are forked from one, which imports everything once."""

import asyncio
import json
import multiprocessing
import subprocess
import sys

from tests.support.ledger import Ledger
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE
from wavegraph import START, Graph, Runner, WavegraphError
from wavegraph.checkpoints import checkpointer_at

RACERS = 8

refund = Graph("refund").ask("approve", "Refund?", key="by").ask("again", "Really?", key="sure")
refund.node("pay", lambda state: {"paid": Ledger.of(state).note("pay")})
refund.edge(START, "approve").edge("approve", "pay").edge("pay", "again")


class InStep:
    """Nobody goes on from their first load until everybody has loaded."""

    def __init__(self, checkpointer, barrier):
        self.checkpointer, self.barrier, self.save = checkpointer, barrier, checkpointer.save

    def load(self, thread_id):
        stored = self.checkpointer.load(thread_id)
        if self.barrier:
            self.barrier.wait(PATIENCE)
            self.barrier = None
        return stored


def save(checkpointer, thread, number):
    stored = checkpointer.load(thread)
    checkpointer.save(thread, json.dumps([number, stored and stored.text]), stored and stored.revision)


def answer(checkpointer, thread, number):
    asyncio.run(Runner.arun_graph_from_checkpoint(checkpointer, thread, number))


def race(url, *rounds):
    """A round is (action, thread). Returns, for each, what became of each racer: "won", or the name of an error."""
    command = [sys.executable, "-m", __name__, url, json.dumps(rounds)]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout)


def _racer(checkpointer, rounds, number, barrier, results):
    outcomes = []
    for action, thread in rounds:
        try:
            globals()[action](InStep(checkpointer, barrier), thread, number)
            outcomes.append("won")
        except WavegraphError as error:
            outcomes.append(type(error).__name__)
        barrier.wait(PATIENCE)
    results.put((number, outcomes))


if __name__ == "__main__":
    forking = multiprocessing.get_context("fork")
    shared, barrier, results = checkpointer_at(sys.argv[1]), forking.Barrier(RACERS), forking.Queue()
    for number in range(RACERS):
        forking.Process(target=_racer, args=(shared, json.loads(sys.argv[2]), number, barrier, results)).start()
    by_racer = sorted(results.get(timeout=PATIENCE) for _ in range(RACERS))
    print(json.dumps(list(zip(*(outcomes for _, outcomes in by_racer), strict=True))))
