"""The two drivers behind one face, so that one behaviour test runs on both."""

from uuid import uuid4

from tests.support.waiting import PATIENCE
from wavegraph import Signal


class LocalDriver:
    is_cluster = False

    def __init__(self, folder):
        self.folder = folder

    def run(self, graph, state=None, **options):
        """Returns the result. `retry`, `answer` and `events` then refer to this run."""
        self.graph, self.checkpoint, self.events = graph, self.folder / f"{uuid4().hex}.json", []
        return self._go(state, **options)

    def retry(self, private=None):
        return self._go(private)

    def answer(self, interrupt_id, value):
        return self._go(None, answers={interrupt_id: value})

    def signal(self, name, value=None, id=None, match=None):
        return self._go(None, signals=[Signal(name, value, id)] if match is None else {(name, match): value})

    def look(self):
        """The result as it stands now. In one process nothing happens to a paused run until it is resumed."""
        return self._go(None)

    def _go(self, state, **options):
        return self.graph.run(state, checkpoint=self.checkpoint, plugins=[self.events.append], **options)


class ClusterDriver:
    is_cluster = True

    def __init__(self, cluster):
        self.cluster = cluster

    def run(self, graph, state=None, **options):
        self.handle = self.cluster.client.submit(graph, state, **options)
        return self.handle.result(PATIENCE)

    def retry(self, private=None):
        self.handle.retry(private=private)
        return self.handle.result(PATIENCE)

    def answer(self, interrupt_id, value):
        self.handle.answer(interrupt_id, value)
        return self.handle.result(PATIENCE)

    def signal(self, name, value=None, id=None, match=None):
        if match is None:
            self.handle.signal(name, value, id)
        else:
            self.cluster.client.signal(name, value, match=match, id=id)
        return self.handle.result(PATIENCE)

    def look(self):
        return self.handle.result(PATIENCE)

    @property
    def events(self):
        return list(self.handle.events())
