"""The engine with no driver: a test says what happens, and in which order."""

from tests.simulation import invariants
from wavegraph import engine
from wavegraph.checkpoints import document
from wavegraph.graph.builder import program_of
from wavegraph.model import facts
from wavegraph.model.commands import Start, Stop, Wake
from wavegraph.model.formats import HELD_WAVES
from wavegraph.model.rows import Failure
from wavegraph.values.submission import Input, new_run


class Bench:
    def __init__(self, graph, state=None, *, window=1_000, features=(HELD_WAVES,), **options):
        self.options = engine.StepOptions(features=features)
        self.topology = program_of(graph).topology
        self.record, submitted = new_run(self.topology, Input.of(state), None, window=window, **options)
        self.now, self.tasks, self.timers, self.events = 1_000.0, {}, {}, []
        self.written = 0
        """The bytes of all the changes so far."""
        self.tell(submitted)

    def tell(self, *inbox):
        commands, events = engine.step(self.topology, self.record, inbox, self.now, self.options)
        assert invariants.check(self.record) == []
        changes = self.record.flush()
        self.written += sum(len(text or "") for text in (*changes.rows.values(), *changes.values.values()))
        self.events += events
        for command in commands:
            match command:
                case Start(task):
                    self.tasks[task.id] = task
                case Stop(task_id):
                    self.tasks.pop(task_id, None)
                case Wake(timer, None):
                    self.timers.pop(timer, None)
                case Wake(timer, at):
                    self.timers[timer] = at

    def task(self, node):
        return next(task for task in self.tasks.values() if task.node == node)

    def report(self, task, kind, **fields):
        if issubclass(kind, facts.Outcome):
            self.tasks.pop(task.id, None)
        return kind(work=task.work, task_id=task.id, **fields)

    def start(self, task):
        self.tell(self.report(task, facts.Started))

    def succeed(self, task, output=None, label=None):
        refs = {key: self.record.put(value) for key, value in (output or {}).items()}
        self.tell(self.report(task, facts.Succeeded, output=refs, label=label))

    def fail(self, task):
        self.tell(self.report(task, facts.Failed, failure=Failure("RuntimeError: as scripted")))

    def wait(self):
        """Until the next timer. Returns how long that was."""
        timer = min(self.timers, key=self.timers.get)
        before, self.now = self.now, self.timers.pop(timer)
        self.tell(facts.Woke(timer=timer))
        return self.now - before

    def resume(self, *, turns=True):
        """As a new process would, from the checkpoint's text."""
        self.record, self.tasks, self.timers = document.read(document.write(self.record)), {}, {}
        self.tell(facts.Recovered(is_new_driver=True), facts.Retried(version=self.topology.version, turns=turns))

    @property
    def result(self):
        return engine.result(self.record)
