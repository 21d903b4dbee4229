"""The loop that drives a run in one process: step, save, tell the plugins, carry out the commands, wait for facts."""

from __future__ import annotations

import asyncio
import queue
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wavegraph import engine
from wavegraph.local.opening import Opening, Saved
from wavegraph.model.commands import Command, Order, Start, Stop, Wake
from wavegraph.model.events import Plugin, with_values
from wavegraph.model.facts import Fact, Failed, Journalled, Outcome, Report, Started, Woke
from wavegraph.model.values import Ref, State
from wavegraph.nodes.failures import failure_of
from wavegraph.nodes.inputs import Inputs, private_values
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.plugins import notify


@dataclass
class _Message:
    """What a node's thread or task sends to the driver's."""

    fact: Any
    values: dict[Ref, str]
    private: dict[str, Any] = field(default_factory=dict)
    saved: Future[bool] | None = None


class Driver:
    """Only the thread that calls `run` touches the record."""

    def __init__(
        self,
        program: Program,
        opening: Opening,
        saved: Saved | None,
        plugins: Sequence[Plugin] = (),
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._program = program
        self._opening = opening
        self._record = opening.record
        self._private = dict(opening.private)
        self._saved = saved
        self._plugins = plugins
        self._loop = loop
        self._inbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._visits: dict[int, Visit] = {}
        self._timers: dict[str, float] = {}
        self._closed: Future[bool] = Future()

    def run(self) -> State:
        """Until the run ends or pauses. If this raises, the last checkpoint stands."""
        try:
            if self._opening.facts:
                self._apply(self._opening.facts)
            while self._record.run.status == "running" or self._overdue():
                self._take(self._wait())
        finally:
            self._closed.set_result(True)
            for visit in self._visits.values():
                visit.stop()
        given = {name: name for name in self._record.run.private}
        private = private_values({**given, **self._record.refs(self._record.root.state)}, self._private)
        return engine.result(self._record) | private

    def _wait(self) -> list[_Message]:
        """Whatever has arrived, so that one save covers all that finished during the last."""
        timeout = max(min(self._timers.values()) - time.time(), 0) if self._timers else None
        try:
            messages = [self._inbox.get(timeout=timeout)]
        except queue.Empty:
            return []
        return messages + [self._inbox.get() for _ in range(self._inbox.qsize())]

    def _overdue(self) -> list[str]:
        now = time.time()
        return [timer for timer, due in self._timers.items() if due <= now]

    def _take(self, messages: list[_Message]) -> None:
        for message in messages:
            self._record.values.update(message.values)
            self._private.update(message.private)
        overdue = self._overdue()
        for timer in overdue:
            del self._timers[timer]
        self._apply([*(message.fact for message in messages), *(Woke(timer=timer) for timer in overdue)])
        for message in messages:
            if message.saved:
                message.saved.set_result(message.fact.ticket in self._visits)
            elif isinstance(message.fact, Outcome):
                self._visits.pop(message.fact.ticket, None)

    def _apply(self, facts: Sequence[Fact]) -> None:
        topology, record = self._program.topology, self._record
        commands, events = engine.step(topology, record, facts, time.time())
        stopped = {command.ticket for command in commands if isinstance(command, Stop)}
        orders = [each.order for each in commands if isinstance(each, Start) and each.order.ticket not in stopped]
        # Nothing queues here, so the starts share this step's save.
        started = [Started(work=order.work, ticket=order.ticket) for order in orders]
        timers, starts = engine.step(topology, record, started, time.time()) if started else ([], [])
        if self._saved:
            self._saved.save(record)
        for event in (*events, *starts) if self._plugins else ():
            notify(self._plugins, with_values(event, record))
        for command in (*commands, *timers):
            self._carry_out(command)
        for order in orders:
            self._launch(order)

    def _carry_out(self, command: Command) -> None:
        match command:
            case Stop(ticket) if ticket in self._visits:
                self._visits.pop(ticket).stop()
            case Wake(timer, None):
                self._timers.pop(timer, None)
            case Wake(timer, float(due)):
                self._timers[timer] = due

    def _launch(self, order: Order) -> None:
        inputs = Inputs.read(order, self._record.refs(order.snapshot), self._record, self._private)
        visit = self._visits[order.ticket] = Visit(self._program, order, inputs, self._report, loop=self._loop)
        visit.start().add_done_callback(partial(self._deliver, order))

    def _deliver(self, order: Order, future: Future[Delivery]) -> None:
        try:
            delivery = future.result()
        except BaseException as error:  # the loop that ran it was shut down, say
            delivery = Delivery(Failed(work=order.work, ticket=order.ticket, failure=failure_of(error, ())))
        delivery.outcome.at = time.time()
        self._inbox.put(_Message(delivery.outcome, delivery.values, delivery.private))

    def _report(self, report: Report, values: dict[Ref, str]) -> bool:
        report.at = time.time()
        saved: Future[bool] | None = Future() if isinstance(report, Journalled) else None
        self._inbox.put(_Message(report, values, saved=saved))
        if saved is None:
            return True
        wait([saved, self._closed], return_when=FIRST_COMPLETED)
        return saved.done() and saved.result()
