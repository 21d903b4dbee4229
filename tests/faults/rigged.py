"""The real coordinator, with a fault planted from outside: `python -m tests.faults.rigged FAULT... [SIGNAL]`."""

import json
import os
import re
import signal
import sys

from wavegraph import engine
from wavegraph.broker import messages
from wavegraph.broker.chords import Chords
from wavegraph.cli.processes import coordinator
from wavegraph.coordinator.advance import Advancer
from wavegraph.store.steps import Steps

faults = set(sys.argv[1:])
send, commit, uid_to_wake, step = Chords.send, Steps.commit, messages.uid_to_wake, engine.step


def strike(fault):
    """Once, if that fault was asked for."""
    if fault in faults:
        faults.remove(fault)
        print("struck", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP if "SIGSTOP" in faults else signal.SIGKILL)
        return True
    return False


def rigged_send(self, sends):
    if len(sends) != 3:
        return send(self, sends)
    is_late = strike("before_dispatch")
    send(self, sends[:1])
    is_late |= strike("in_dispatch")
    send(self, sends[1:])
    if is_late:
        print("sent late", flush=True)
    return None


def rigged_commit(self, commits, unstepped):
    nodes = [json.loads(start["payload"])["node"] for each in commits for start in each["starts"]]
    is_late = "last" in nodes and strike("before_commit")
    outcomes = commit(self, commits, unstepped)
    if is_late:
        print("late commit", "refused" if outcomes == [None] else "accepted", flush=True)
    return outcomes


def poisoned_step(topology, record, *rest):
    if record.run.id == "hangs":
        re.match("(a|a)*b", "a" * 99)
    return step(topology, record, *rest)


def noting_message(text):
    print("received", json.loads(text)["headers"].get("task", "a nudge"), flush=True)
    return uid_to_wake(text)


if __name__ == "__main__":
    Chords.send, Steps.commit, messages.uid_to_wake = rigged_send, rigged_commit, noting_message
    engine.step = poisoned_step
    if "no_sweep" in faults:
        Advancer.sweep = lambda *_: 0.2
    coordinator()
