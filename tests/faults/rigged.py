"""The real coordinator, with a fault planted from outside: `python -m tests.faults.rigged FAULT... [SIGNAL]`."""

import os
import re
import signal
import sys

from wavegraph import engine
from wavegraph.broker.chords import Chords
from wavegraph.broker.transport import Transport
from wavegraph.cli.processes import coordinator
from wavegraph.coordinator.advance import Advancer
from wavegraph.model.commands import Start
from wavegraph.store.steps import Steps

faults = set(sys.argv[1:])
send, commit, deliver, step = Chords.send, Steps.commit, Transport._deliver, engine.step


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


def rigged_commit(self, reading, commands, *rest, **options):
    is_late = any(isinstance(each, Start) and each.task.node == "last" for each in commands) and strike("before_commit")
    sends = commit(self, reading, commands, *rest, **options)
    if is_late:
        print("late commit", "refused" if sends is None else "accepted", flush=True)
    return sends


def poisoned_step(topology, record, *rest):
    if record.run.id == "hangs":
        re.match("(a|a)*b", "a" * 99)
    return step(topology, record, *rest)


def noting_deliver(self, message, queue):
    print("received", message["headers"].get("task", "a nudge"), flush=True)
    deliver(self, message, queue)


if __name__ == "__main__":
    Chords.send, Steps.commit, Transport._deliver = rigged_send, rigged_commit, noting_deliver
    engine.step = poisoned_step
    if "no_sweep" in faults:
        Advancer.sweep = lambda *_: 0.2
    coordinator()
