"""The floor to compare with: stock Celery, a chord a wave, one write a wave, and no way to recover from anything.

Results are ignored and nobody subscribes to them; the callback pushes the wave's outputs onto a list that one loop
pops. `python -m benchmarks.bare_chords URL` is its worker.
"""

import json
import sys
from uuid import uuid4

import redis
from celery import Celery, chord, signals

from benchmarks.workloads import Workload

SLOTS = 4


class BareChords:
    def __init__(self, url: str) -> None:
        self.redis = redis.Redis.from_url(url, socket_timeout=None)
        self.app = Celery("bare", broker=url, backend=url, set_as_current=False)
        self.app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=1)
        self.app.backend.result_consumer.consume_from = lambda task_id: None
        self.app.backend.result_consumer.cancel_for = lambda task_id: None

        @self.app.task(name="node", shared=False)
        def node(name: str, before: int) -> dict[str, int]:
            return {name: before + 1}

        @self.app.task(name="gather", shared=False)
        def gather(outputs: list[dict[str, int]], mailbox: str, run: int, depth: int) -> None:
            self.redis.lpush(mailbox, json.dumps([run, depth, outputs]))

        self._node, self._gather = node, gather

    def run(self, workload: Workload) -> list[dict[str, int]]:
        mailbox, states = uuid4().hex, [{} for _ in range(workload.runs)]

        def send(run: int, depth: int) -> None:
            before = states[run][workload.waves[depth - 1][-1]] if depth else 0
            header = [self._node.s(name, before).set(ignore_result=True) for name in workload.waves[depth]]
            body = self._gather.s(mailbox, run, depth).set(ignore_result=True)
            chord(header, body, app=self.app).apply_async()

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


if __name__ == "__main__":
    signals.worker_ready.connect(lambda **_: print("serves", file=sys.__stdout__, flush=True), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "WARNING"]
    BareChords(sys.argv[1]).app.worker_main(["worker", "--pool", "prefork", "--concurrency", str(SLOTS), *quiet])
