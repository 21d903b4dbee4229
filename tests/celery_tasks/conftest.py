from uuid import uuid4

import pytest
from celery import Celery

from tests.protocol.conftest import rig  # noqa: F401


def add(a, b):
    return a + b


class Shop:
    """A Celery app with a broker and a backend in memory, and no worker. The test stores each result itself."""

    def __init__(self, backend="cache+memory://", **settings):
        name = f"shop-{uuid4().hex}"
        self.app = Celery(name, broker="memory://", backend=backend, set_as_current=False)
        self.app.conf.update(task_default_queue=name, **settings)
        self.add = self.app.task(name="add", shared=False)(add)
        self.revoked = []
        self.app.control.broadcast = lambda command, arguments, **_: self.revoked.extend(arguments["task_id"])
        self._sent = []

    @property
    def sent(self):
        """The id of each message that the broker has got."""
        with self.app.connection_for_read() as connection:
            while message := connection.default_channel.basic_get(self.app.conf.task_default_queue, no_ack=True):
                self._sent.append(message.headers["id"])
        return self._sent

    def finish(self, value):
        self.app.backend.mark_as_done(self.sent[-1], value)


@pytest.fixture
def shop():
    return Shop()
