"""The loop that drives a run in one process: step, save, tell the plugins, carry out the commands, wait for facts."""

from __future__ import annotations

import asyncio
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import partial

from wavegraph import engine
from wavegraph.exceptions import WavegraphWarning
from wavegraph.local.feed import Feed
from wavegraph.local.inbox import Inbox, Message
from wavegraph.local.opening import Opening
from wavegraph.local.pruning import Pruner
from wavegraph.local.saved import Saved
from wavegraph.local.turnstile import Turnstile
from wavegraph.model.commands import Command, Export, Order, Start, Stop, Wake
from wavegraph.model.events import GraphStreamEvent, Plugin, with_values
from wavegraph.model.facts import Fact, Failed, Outcome, Started, Woke
from wavegraph.model.values import State
from wavegraph.nodes.failures import failure_of
from wavegraph.nodes.inputs import Inputs, private_values
from wavegraph.nodes.program import Program
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.plugins import notify
from wavegraph.observe.tracing import tracer

GRACE = 1
"""Seconds that a stopping driver gives plain nodes to finish, and then any node to unwind."""
_IDLE = 0.25


class Driver:
    """Only the thread that calls `run` touches the record."""

    def __init__(
        self,
        program: Program,
        opening: Opening,
        saved: Saved | None,
        plugins: Sequence[Plugin] = (),
        *,
        loop: asyncio.AbstractEventLoop | None = None,
        inbox: Inbox | None = None,
        feed: Feed | None = None,
    ) -> None:
        self._program = program
        self._opening = opening
        self._record = opening.record
        self._private = dict(opening.private)
        self._saved = saved
        self._plugins = plugins
        self._loop = loop
        self._inbox = inbox or Inbox()
        self._feed = feed
        self._tracer = tracer()
        self._pruner = Pruner(self._record, self._private)
        self._turnstile = Turnstile()
        self._visits: dict[int, tuple[Visit, Future[Delivery]]] = {}
        self._timers: dict[str, float] = {}

    def run(self) -> State:
        self.drive()
        return self.result()

    def result(self) -> State:
        if self._record.run.status == "paused" and not self._saved:
            problem = "has paused for a question, and cannot be resumed: it has no checkpoint. Run it with one."
            warnings.warn(f"{self._record.run.graph!r} {problem}", WavegraphWarning, stacklevel=4)
        given = {name: name for name in self._record.run.private}
        private = private_values({**given, **self._record.refs(self._record.root.state)}, self._private)
        return engine.result(self._record) | private

    def drive(self) -> None:
        """Until the run ends or pauses, or the inbox says to stop. If this raises, the last checkpoint stands."""
        if self._tracer:
            self._tracer.begin(self._record.run, time.time())
        try:
            if self._opening.facts:
                self._apply(self._opening.facts)
            while not self._inbox.is_stopping and (self._record.run.status == "running" or self._overdue()):
                self._take(self._wait())
            if self._inbox.is_stopping:
                self._wind_down()
        finally:
            self._inbox.close()
            self._turnstile.close()
            for visit, _ in self._visits.values():
                visit.stop()
        wait([future for _, future in self._visits.values() if future.running()], GRACE)

    def _wind_down(self) -> None:
        """Async nodes are cancelled. Plain ones cannot be, so those that finish soon have their results saved."""
        for visit, future in self._visits.values():
            if not future.running():
                visit.stop()
        give_up = time.monotonic() + GRACE
        while self._visits and (left := give_up - time.monotonic()) > 0:
            self._take(self._inbox.take(left))

    def _wait(self) -> list[Message]:
        waits = [min(self._timers.values()) - time.time()] if self._timers else []
        if self._turnstile.patience is not None:
            waits.append(self._turnstile.patience)
        if self._feed and self._saved and self._saved.unread:
            waits.append(_IDLE)  # an idle step saves how far the reader has got
        messages = self._inbox.take(min(waits, default=None))
        if self._feed and self._feed.is_full:
            latest = messages
            # The reader cannot catch up while a node blocks its loop.
            while not (self._feed.is_low or self._inbox.is_stopping or any(each.blocks_loop for each in latest)):
                latest = self._inbox.take(None)
                messages += latest
        return messages

    def _overdue(self) -> list[str]:
        now = time.time()
        return [timer for timer, due in self._timers.items() if due <= now]

    def _take(self, messages: list[Message]) -> None:
        self._inbox.make_room()
        for message in messages:
            self._record.values.update(message.values)
            self._private.update(message.private)
        overdue = self._overdue()
        for timer in overdue:
            del self._timers[timer]
        facts = [message.fact for message in messages]
        if self._inbox.is_stopping:  # being stopped is no failure of the node's
            facts = [fact for fact in facts if not isinstance(fact, Failed)]
        self._apply([*facts, *(Woke(timer=timer) for timer in overdue)])
        for message in messages:
            if message.saved:
                message.saved.set_result(message.fact.ticket in self._visits)
            elif isinstance(message.fact, Outcome):
                self._visits.pop(message.fact.ticket, None)

    def _apply(self, facts: Sequence[Fact]) -> None:
        commands, events = self._step(facts)
        stopped = {command.ticket for command in commands if isinstance(command, Stop)}
        orders = [each.order for each in commands if isinstance(each, Start) and each.order.ticket not in stopped]
        self._turnstile.withdraw(stopped)
        # When stopping they stay queued, for whoever resumes.
        orders = [] if self._inbox.is_stopping else self._turnstile.admit(orders)
        try:
            started = [Started(work=order.work, ticket=order.ticket) for order in orders]  # they share this save
            timers, starts = self._step(started) if started else ([], [])
            self._save_and_tell([*events, *starts])
            for command in (*commands, *timers):
                self._carry_out(command)
            for order in orders:
                self._launch(order)
        finally:
            for order in orders:
                if order.ticket not in self._visits:
                    self._turnstile.release(order)
        self._pruner.after_step(self._saved.unread if self._saved else ())

    def _step(self, facts: Sequence[Fact]) -> tuple[list[Command], list[GraphStreamEvent]]:
        silent = not (self._plugins or self._feed)
        return engine.step(self._program.topology, self._record, facts, time.time(), silent=silent)

    def _save_and_tell(self, events: list[GraphStreamEvent]) -> None:
        if self._saved:
            self._saved.save(self._record, self._feed.unread([*self._saved.unread, *events]) if self._feed else ())
        for event in events if self._plugins else ():
            notify(self._plugins, with_values(event, self._record))
        if self._feed and events:
            self._feed.add([with_values(event, self._record) for event in events])

    def _carry_out(self, command: Command) -> None:
        match command:
            case Stop(ticket) if ticket in self._visits:
                self._visits.pop(ticket)[0].stop()
            case Export(span) if self._tracer:
                self._tracer.hand_over([span])
            case Wake(timer, None):
                self._timers.pop(timer, None)
            case Wake(timer, float(due)):
                self._timers[timer] = due

    def _launch(self, order: Order) -> None:
        inputs = Inputs.read(order, self._record.refs(order.snapshot), self._record, self._private)
        visit = Visit(self._program, order, inputs, self._inbox.report, loop=self._loop)
        future = visit.start()
        self._visits[order.ticket] = visit, future
        future.add_done_callback(partial(self._deliver, order))

    def _deliver(self, order: Order, future: Future[Delivery]) -> None:
        self._turnstile.release(order)
        try:
            delivery = future.result()
        except BaseException as error:  # the loop that ran it was shut down, say
            delivery = Delivery(Failed(work=order.work, ticket=order.ticket, failure=failure_of(error, ())))
        self._inbox.put(Message(delivery.outcome, delivery.values, delivery.private))
