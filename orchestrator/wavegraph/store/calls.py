"""Calls of scripts, and the commands that carry them to Redis.

A script that declares `-- batched` takes many calls in one command, so Redis sets it up once for them all. They run one
after another, share the clock and their libraries' variables, and each has its own reply or error.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from redis import ResponseError

from wavegraph.store.keys import Keys
from wavegraph.store.parts import batches
from wavegraph.store.scripts import load_script


@dataclass(frozen=True, slots=True)
class Call:
    """One call of `lua/<script>.lua`, with the parameters that it declares."""

    script: str
    parameters: Mapping[str, Any]
    cost: float = 500
    """The most microseconds that Redis may need for it. Calls share a command only within `parts.BUDGET`."""


Command: TypeAlias = Sequence[object]
"""The words of one of Redis's commands."""


class Evaluation:
    """The command for some calls of one script."""

    def __init__(self, keys: Keys, calls: Sequence[Call]) -> None:
        self._script, self._calls = load_script(calls[0].script), len(calls)
        # In cluster mode, Redis checks a declared key before it starts the script. As this one never exists, it refuses
        # the whole script while our slot is being moved, and not halfway, at the first key that has already left.
        arguments = self._script.arguments([call.parameters for call in calls])
        self.by_digest: Command = ("EVALSHA", self._script.sha, 1, keys.absent(0), keys.prefix, *arguments)

    @property
    def by_source(self) -> Command:
        """For a server that has yet to see the script."""
        return ("EVAL", self._script.source, *self.by_digest[2:])

    def replies(self, reply: Any) -> list[Any]:
        """The reply or the error of each call."""
        return reply if self._script.is_batched and not isinstance(reply, ResponseError) else [reply] * self._calls


def commands_for(keys: Keys, calls: Sequence[Call | Command]) -> Iterator[Evaluation | Command]:
    """The same calls and commands in the same order. Neighbouring calls of a batched script share a command."""
    mixed: Sequence[Any] = calls
    for script, group in groupby(mixed, lambda each: each.script if isinstance(each, Call) else None):
        if script is None:
            yield from group
        elif load_script(script).is_batched:
            yield from (Evaluation(keys, batch) for batch in batches(group, lambda call: call.cost))
        else:
            yield from (Evaluation(keys, [call]) for call in group)
