"""What Celery alone costs: a chord a wave, one write a wave, and no way to recover from anything.

Results are ignored and nobody subscribes to them; the callback pushes the wave's outputs onto a list that one loop
pops. A payload is stored once and each node fetches it. `python -m benchmarks.bare_chords URL` is the worker.
"""

import json
import sys
from uuid import uuid4

import redis
from celery import Celery, chord, signals

from benchmarks import work
from benchmarks.work import State, Workload

SLOTS = 4


class BareChords:
    def __init__(self, url: str) -> None:
        self.redis = redis.Redis.from_url(url, socket_timeout=None)
        self.app = Celery("bare", broker=url, backend=url, set_as_current=False)
        self.app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=1)
        self.app.conf.result_backend_thread_safe = True  # or another thread would get a backend that subscribes
        self.app.backend.result_consumer.consume_from = lambda task_id: None
        self.app.backend.result_consumer.cancel_for = lambda task_id: None

        def compute(name: str, before: int, payload_key: str) -> State:
            return work.node(name, before, self.redis.get(payload_key).decode() if payload_key else "")

        def report(outputs: list[State], mailbox: str, run: int, depth: int) -> None:
            self.redis.lpush(mailbox, json.dumps([run, depth, outputs]))

        def alone(arguments: list, *address: object) -> None:
            report([compute(*arguments)], *address)

        self._node, self._gather, self._alone = (
            self.app.task(body, name=body.__name__, shared=False, lazy=False) for body in (compute, report, alone)
        )

    def run(self, workload: Workload) -> list[State]:
        mailbox, states = uuid4().hex, [{} for _ in range(workload.runs)]
        payload_key = f"{mailbox}:payload" if workload.payload_bytes else ""

        def send(run: int, depth: int) -> None:
            before = states[run][workload.waves[depth - 1][-1]] if depth else 0
            self._send([(name, before, payload_key) for name in workload.waves[depth]], mailbox, run, depth)

        if payload_key:
            self.redis.set(payload_key, workload.payload())
        for run in range(workload.runs):
            send(run, 0)
        for _ in range(workload.runs * len(workload.waves)):
            run, depth, outputs = json.loads(self.redis.blpop([mailbox], timeout=60)[1])
            merged = {key: value for output in outputs for key, value in output.items()}
            states[run] |= merged
            self.redis.hset(f"{mailbox}:{run}", str(depth), json.dumps(merged))
            if depth + 1 < len(workload.waves):
                send(run, depth + 1)
        return states

    def _send(self, wave: list[tuple], *address: object) -> None:
        header = [self._node.s(*arguments).set(ignore_result=True) for arguments in wave]
        chord(header, self._gather.s(*address).set(ignore_result=True), app=self.app).apply_async()


class PlainTasks(BareChords):
    """The floor: no chord, so a wave is one task, which reports its own output."""

    def _send(self, wave: list[tuple], *address: object) -> None:
        [arguments] = wave
        self._alone.apply_async((arguments, *address), ignore_result=True)


if __name__ == "__main__":
    signals.worker_ready.connect(lambda **_: print("serves", file=sys.__stdout__, flush=True), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "WARNING"]
    BareChords(sys.argv[1]).app.worker_main(["worker", "--pool", "prefork", "--concurrency", str(SLOTS), *quiet])
