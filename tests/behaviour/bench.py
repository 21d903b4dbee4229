"""The engine with no driver: a test says what happens, and in which order."""

from wavegraph import engine
from wavegraph.checkpoints import document
from wavegraph.graph.builder import program_of
from wavegraph.model import facts
from wavegraph.model.commands import Start, Stop, Wake
from wavegraph.model.rows import Failure
from wavegraph.model.submission import Input, new_run


class Bench:
    def __init__(self, graph, state=None, *, window=1_000, **options):
        self.topology = program_of(graph).topology
        self.record, submitted = new_run(self.topology, Input.of(state), None, window=window, **options)
        self.now, self.orders, self.timers, self.events = 1_000.0, {}, {}, []
        self.written = 0
        """The bytes of all the changes so far."""
        self.tell(submitted)

    def tell(self, *inbox):
        commands, events = engine.step(self.topology, self.record, inbox, self.now)
        changes = self.record.flush()
        self.written += sum(len(text or "") for text in (*changes.rows.values(), *changes.values.values()))
        self.events += events
        for command in commands:
            match command:
                case Start(order):
                    self.orders[order.ticket] = order
                case Stop(ticket):
                    self.orders.pop(ticket, None)
                case Wake(timer, None):
                    self.timers.pop(timer, None)
                case Wake(timer, at):
                    self.timers[timer] = at

    def order(self, node):
        return next(order for order in self.orders.values() if order.node == node)

    def report(self, order, kind, **fields):
        if issubclass(kind, facts.Outcome):
            self.orders.pop(order.ticket, None)
        return kind(work=order.work, ticket=order.ticket, **fields)

    def start(self, order):
        self.tell(self.report(order, facts.Started))

    def succeed(self, order, output=None, label=None):
        refs = {key: self.record.put(value) for key, value in (output or {}).items()}
        self.tell(self.report(order, facts.Succeeded, output=refs, label=label))

    def fail(self, order):
        self.tell(self.report(order, facts.Failed, failure=Failure("RuntimeError: as scripted")))

    def wait(self):
        """Until the next timer. Returns how long that was."""
        timer = min(self.timers, key=self.timers.get)
        before, self.now = self.now, self.timers.pop(timer)
        self.tell(facts.Woke(timer=timer))
        return self.now - before

    def resume(self, *, turns=True):
        """As a new process would, from the checkpoint's text."""
        self.record, self.orders, self.timers = document.read(document.write(self.record)), {}, {}
        self.tell(facts.Recovered(), facts.Retried(version=self.topology.version, turns=turns))

    @property
    def result(self):
        return engine.result(self.record)
