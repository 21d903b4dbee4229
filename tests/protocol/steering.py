"""The real scripts on a real Redis, but with a clock that the test sets, and with any edits to their text."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch
from uuid import uuid4

from redis import ResponseError

from wavegraph import Client
from wavegraph.exceptions import DamagedRecord
from wavegraph.model import formats
from wavegraph.settings import Settings
from wavegraph.store import database as product
from wavegraph.store.calls import Call
from wavegraph.store.endpoint import Endpoint
from wavegraph.store.scripts import load_script

EDITS = [
    ("redis.call('TIME')", "{ARGV[#ARGV], 0}"),
    # A set's order differs from one server to the next, and a seed must mean the same on each.
    ("redis.call('SMEMBERS', keys.busy_queues())", "redis.call('SORT', keys.busy_queues(), 'ALPHA')"),
]


class SteeredDatabase(product.Database):
    """Has a key prefix of its own. Every script goes through `around(name, arguments, run)`."""

    def __init__(self, url, edits=(), prefix=None, **settings):
        super().__init__(Endpoint.of(Settings(url=url, prefix=prefix or f"test-{uuid4().hex[:8]}", **settings)))
        self.url = url
        self.time = 2e9
        self.edits = [*EDITS, *edits]
        self._shas = {}
        self._execute = self.redis.execute_command
        self.redis.execute_command = self._execute_edited

    def around(self, name, arguments, run):
        return run()

    def key(self, *parts):
        """Tests spell stored names out, since those must never change."""
        return ":".join((self.endpoint.prefix, *parts))

    def script(self, name, /, **arguments):
        return self.around(name, arguments, lambda: self._run_edited(name, arguments))

    def batch(self, calls):
        """A test that has set `around` gets each call by itself, so that it can come between any two of them."""
        if "around" in vars(self):
            return [self._alone(each) for each in calls]
        for each in calls:
            if isinstance(each, Call):
                self._edit(each.script)
        return super().batch(calls)

    def _alone(self, call):
        try:
            return self.script(call.script, **call.parameters) if isinstance(call, Call) else self.command(*call)
        except (DamagedRecord, ResponseError) as error:
            return error

    def _run_edited(self, name, arguments):
        self._edit(name)
        return product.Database.script(self, name, **arguments)

    def _edit(self, name):
        """The edits are made at the last moment, because a simulated process may be upgraded while its call stalls."""
        features = frozenset(formats.FEATURES)
        if (key := (load_script(name).sha, features)) not in self._shas:
            source = _source(name, features)
            for old, new in self.edits:
                source = source.replace(old, new)
            self._shas[key] = self.redis.script_load(source)

    def now(self):
        return self.time

    def client(self):
        with patch("wavegraph.client.cluster.Database", lambda *_, **__: self):
            return Client(self.url, prefix=self.endpoint.prefix)

    def contents(self):
        return contents(self.redis, self.endpoint.prefix)

    def _execute_edited(self, *words, **options):
        return self._execute(*self._edited(words), **options)

    def _pipeline(self, commands):
        return super()._pipeline([self._edited(words) for words in commands])

    def _edited(self, words):
        if words[0] == "EVALSHA" and (sha := self._shas.get((words[1], frozenset(formats.FEATURES)))):
            return ("EVALSHA", sha, *words[2:], f"{self.time:.6f}")
        return words


@cache
def _source(name, features):
    """Cached for each set of features, which the simulation changes from one call to the next."""
    return load_script.__wrapped__(name).source


@contextmanager
def supporting(*features):
    """Inside this block the code stands for a later release, which has these features."""
    load_script.cache_clear()
    try:
        with patch.object(formats, "FEATURES", {*formats.FEATURES, *features}):
            yield
    finally:
        load_script.cache_clear()


def contents(redis, prefix):
    """Each key under the prefix with its members or fields. Counters and scores are left out."""
    readers = {
        "hash": redis.hkeys,
        "set": redis.smembers,
        "zset": lambda key: redis.zrange(key, 0, -1),
        "list": lambda key: redis.lrange(key, 0, -1),
    }
    return {
        key.removeprefix(f"{prefix}:"): sorted(readers.get(redis.type(key), lambda _: [])(key))
        for key in redis.keys(f"{prefix}:*")
    }
