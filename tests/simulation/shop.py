"""The world outside the order flows: a bank that honours idempotency keys, and the shop's own Celery app.

It writes down what nodes do to it and what their waits return. No failover takes any of that back.
"""

import json
import re
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from greenlet import getcurrent

from tests.simulation.flows import INPUT
from wavegraph import ChildFailed, TaskFailed, request_human_input
from wavegraph.broker.users_tasks import Progress


class Charge(NamedTuple):
    run_id: str
    claimed: float
    """When the task that first made it was claimed. A frozen worker may make it much later."""
    follows: list[str]
    """The keys of the charges in the state that it saw."""


class Refund(NamedTuple):
    time: float
    keys: set[str]
    """The idempotency keys of the undos that asked for it. The bank would pay out once for each."""


class Notice(NamedTuple):
    """One call of `on_end`."""

    claimed: float
    key: str
    status: str


@dataclass
class ShopTask:
    run_id: str
    call: tuple[str, int]
    ends: float
    state: str


@dataclass
class _Signature:
    """Stands for the product's `Sendable`, which is all that a node knows of Celery."""

    send: object
    names: list[str] = field(default_factory=lambda: ["pack"])
    arguments = ()
    app_name, module = "shop", ""
    is_eager, delay, result_lifetime = False, 0, 8

    def check_app(self):
        pass


class Shop:
    def __init__(self, fleet):
        self._fleet, self._require, self._happened = fleet, fleet.auditor.require, fleet.happened
        self.work = fleet.work
        self.charges, self.refunds = {}, {}
        self.notices = defaultdict(list)
        self.received = {}
        """The id of the signal that each receive returned, or `None`. A call is known by its visit's key and number."""
        self.tasks, self.revoked = {}, set()
        self._first_calls = {}

    @contextmanager
    def as_celery(self):
        with (
            patch("wavegraph.nodes.celery_tasks.Sendable", _Signature),
            patch("wavegraph.broker.users_tasks.poll", self._poll),
            patch("wavegraph.broker.users_tasks.revoke", self._revoke),
            patch("wavegraph.engine.waits.watches._REVOKE_PAUSE", 1),
            patch("wavegraph.engine.waits.watches._FIRST_PAUSE", 0.4),
        ):
            yield

    def visit(self, behaviour, charges, state, ctx):
        key, follows = ctx.idempotency_key, re.findall(r"charge (\w+)", json.dumps(dict(state)))
        self._require(not any(map(self._was_refunded, follows)), "a visit's state rests on a refunded charge")
        if charges:
            self._require(not self._was_refunded(key), "a visit ran again under a key that was refunded")
            self._fleet.boundary(0.01)
            self.charges.setdefault(key, Charge(ctx.run_id, self._start.claimed, follows))
        behaviour.play(self, ctx)
        return f"charge {key}" if charges else "nothing"

    def undo(self, behaviour, state, ctx):
        behaviour.play(self, ctx)
        refund = self.refunds.setdefault(ctx.undoing.idempotency_key, Refund(self._now, set()))
        refund.keys.add(ctx.idempotency_key)

    def on_end(self, behaviour, result, ctx):
        self.notices[ctx.run_id].append(Notice(self._start.claimed, ctx.idempotency_key, result["_status"]))
        behaviour.play(self, ctx)

    def has_ended_before(self, ctx):
        return bool(self._fleet.auditor.ends(ctx.run_id))

    def wait(self, ctx, number, kind, arguments, catches):
        call = ctx.idempotency_key, number
        self._first_calls.setdefault(call, self._now)
        with suppress(*[ChildFailed, TaskFailed] * catches):
            getattr(self, f"_{kind}")(ctx, call, *arguments)
            self._happened[f"return from {kind}"] += 1
            self._happened["wait in an undo"] += bool(ctx.undoing)
            self._happened["wait in on_end"] += ctx.node == "_on_end"

    @property
    def _now(self):
        return self._fleet.database.time

    @property
    def _start(self):
        return self._fleet.auditor.starts[getcurrent().token]

    def _was_refunded(self, key):
        """Whether that was before the present task was claimed."""
        return key in self.refunds and self.refunds[key].time < self._start.claimed

    def _has_lasted(self, call, seconds):
        return self._now >= self._first_calls[call] + seconds - 0.002

    def _sleep(self, ctx, call, seconds):
        ctx.sleep(seconds)
        self._require(self._has_lasted(call, seconds), "a sleep ended early")

    def _receive(self, ctx, call, names, match, timeout):
        signal = ctx.receive(*names, match=match, schema=int, timeout=timeout)
        self._require(signal or self._has_lasted(call, timeout), "a receive timed out early")
        signal_id = signal and signal.id
        self._require(self.received.setdefault(call, signal_id) == signal_id, "a replayed receive had another result")

    def _ask(self, ctx, call):
        request_human_input("Well?")

    def _call(self, ctx, call, graph):
        result = ctx.call(graph, INPUT | {"caller": [*call]})
        self._require(result["caller"] == [*call] and result["_status"] == "done", "a call got another's result")

    def _spawn(self, ctx, call, graph):
        ctx.spawn(graph, INPUT)

    def _task(self, ctx, call, timeout):
        task_id = ctx.task(partial(self._send, ctx.run_id, call), timeout)
        self._require(self.tasks[task_id].call == call, "a call got another's result")

    def _send(self, run_id, call, ids):
        random, [task_id] = self._fleet.random, ids
        self._require(task_id not in self._start.journal, "a task was sent again after that was recorded")
        self._reach_broker()
        self._happened["send a task again after a crash"] += task_id in self.tasks
        ends = self._now + random.choice([0.1, 1, 3])
        self.tasks.setdefault(task_id, ShopTask(run_id, call, ends, random.choice(["SUCCESS"] * 5 + ["FAILURE"])))
        self._reach_broker()  # The broker may have the task although the send fails.

    def _poll(self, ask):
        self._reach_broker()
        task = self.tasks.get(ask.task_id)
        self._require(task, "a task was awaited that was never sent")
        return Progress(ask.name, ask.task_id, task.state if task.ends <= self._now else "PENDING", ask.task_id)

    def _revoke(self, ask):
        self._reach_broker()
        self.revoked.update(ask.ids)

    def _reach_broker(self):
        self._fleet.boundary(0.01)
        if self._fleet.strikes("lose the shop's broker"):
            raise ConnectionError
