"""Actors that take turns on one thread, in the order of a simulated clock."""

import heapq
from contextlib import suppress
from itertools import count

from greenlet import getcurrent, greenlet

from tests.simulation.releases import Release


class Killed(BaseException):
    """Raised at every boundary that a dead actor reaches, so it never writes again."""


class Actor(greenlet):
    def __init__(self, name, life, process, scheduler):
        """A greenlet that ends resumes its parent. That must be the scheduler, or a sleeping actor would wake early."""
        super().__init__(parent=scheduler)
        self.name, self.life, self.process = name, life, process
        self.is_killed = False

    def run(self):
        with suppress(Killed):
            self.life()


class Process:
    """A group of actors that freeze or die together."""

    def __init__(self, release=Release.LATER):
        self.release = release
        self.frozen_until = 0
        self.is_killed = False


class Scheduler:
    def __init__(self, clock):
        self._clock = clock
        self._agenda = []
        self._order = count()
        self._main = getcurrent()

    def spawn(self, name, life, process=None, after=0):
        self._plan(Actor(name, life, process or Process(), self._main), self._clock.time + after)

    def sleep(self, seconds):
        actor = getcurrent()
        if not (actor.is_killed or actor.process.is_killed):
            self._plan(actor, self._clock.time + seconds)
            self._main.switch()
        if actor.is_killed or actor.process.is_killed:
            raise Killed

    def step(self):
        time, _, actor = heapq.heappop(self._agenda)
        if actor.process.frozen_until > time:
            self._plan(actor, actor.process.frozen_until)
        else:
            self._clock.time = max(self._clock.time, time)
            actor.switch()

    def close(self):
        for _, _, actor in self._agenda:
            actor.is_killed = True
            if actor:  # it has begun
                actor.switch()

    def _plan(self, actor, time):
        heapq.heappush(self._agenda, (time, next(self._order), actor))
