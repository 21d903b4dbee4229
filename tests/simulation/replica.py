"""The replica that takes over in a failover, and with it Redis goes back to an earlier state.

It is in step until a fault makes it fall behind, and only then is the data copied. From that moment no `WAIT` returns,
and whatever is written is lost when the replica is promoted.
"""

_COPY = """
for _, key in ipairs(redis.call('KEYS', ARGV[2] .. '*')) do redis.call('DEL', key) end
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  redis.call('COPY', key, ARGV[2] .. string.sub(key, #ARGV[1] + 1))
end
"""


class Replica:
    def __init__(self, database, scheduler, auditor):
        self._database, self._scheduler, self._auditor = database, scheduler, auditor
        self._prefixes = database.key(""), f"{database.endpoint.prefix}-replica:"
        self._promotion = None
        """When it takes over, if it has fallen behind."""

    @property
    def is_behind(self):
        return self._promotion is not None

    def fall_behind(self, seconds, on_promotion):
        """Receive nothing more, and take over after that many seconds."""
        self._promotion = self._database.time + seconds
        self._database.redis.eval(_COPY, 0, *self._prefixes)
        memory = self._auditor.snapshot()

        def promote():
            self._promotion = None
            self._database.redis.eval(_COPY, 0, *reversed(self._prefixes))
            self._auditor.roll_back(memory)
            on_promotion()

        self._scheduler.spawn("sentinel", promote, after=seconds)

    def wait(self):
        """Redis's `WAIT`. Returns whether the replica has all that was written before, or else has taken over."""
        was_behind = self.is_behind
        while self.is_behind:
            self._scheduler.sleep(self._promotion - self._database.time + 0.001)
        return not was_behind
