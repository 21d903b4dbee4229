"""A schedule: what was asked for, and how far it has got. Its times are whole seconds since the epoch."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

from wavegraph.model.codec import Codec, digest

Overlap: TypeAlias = Literal["skip", "queue", "replace"]
"""What a time does while an earlier run of its schedule has not ended."""

Period: TypeAlias = tuple[int, int]
"""The times after the first, up to and including the second."""

CATCH_UP_SECONDS = 3_600


@dataclass(frozen=True)
class Timing:
    """It has either `cron` or `every`."""

    cron: str | None = None
    every: int | None = None
    tz: str = "UTC"


@dataclass(frozen=True, slots=True)
class ZonedTime:
    at: int
    tz: str

    def as_datetime(self) -> datetime:
        return datetime.fromtimestamp(self.at, ZoneInfo(self.tz))


@dataclass(frozen=True)
class ScheduleSpec:
    """The options of `Graph.schedule` and `Client.schedule`, checked."""

    name: str
    timing: Timing
    if_busy: Overlap = "skip"
    catch_up: float = CATCH_UP_SECONDS
    input: dict[str, str] = field(default_factory=dict)
    """Each key's JSON."""


class Declared(NamedTuple):
    """The declaration of a graph's schedules that is in force: the newest of those that live workers have."""

    specs: dict[str, ScheduleSpec]
    rank: tuple[float, float]
    """When its version of the graph first appeared, and when it did."""
    is_contested: bool
    """Other live workers have an older declaration, which takes over if these workers leave."""


@dataclass
class Batch:
    """Times that wait to fire in turn. A batch keeps its timing when the schedule gets another."""

    timing: Timing
    after: int
    until: int
    size: int
    """How many times of `timing` lie in that period. It is never 0."""
    is_held: bool = False
    """It was waiting when the schedule was paused."""


@dataclass
class ScheduleRow:
    graph: str
    spec: ScheduleSpec
    since: int
    """Each time up to this one has been dealt with, or is from before the schedule was made or resumed."""
    is_paused: bool = False
    backlog: list[Batch] = field(default_factory=list)
    taken: list[Period] = field(default_factory=list)
    """Sorted and apart. They cover each time that has fired or is in the backlog, so that no backfill repeats it."""
    fed: list[str] = field(default_factory=list)
    """The uids of the runs from the backlog that have not been seen to end."""
    fired: int = 0
    skipped: int = 0
    missed: int = 0
    last_run: str | None = None

    # The rest is only for a schedule that is declared in code.
    rank: tuple[float, float] | None = None
    """That of the declaration which it follows."""
    is_removed: bool = False
    """That declaration lacks it. The row stays, so that a rollback finds it paused if it was."""
    is_contested: bool = False
    lacks_worker: bool = False
    outranked: float | None = None
    """Since when only workers with an older declaration, which differs, have been alive."""

    @property
    def series(self) -> str:
        """The series that its runs join. Their ids start with this too."""
        return series_of(self.graph, self.spec.name)

    @property
    def waiting(self) -> int:
        return sum(batch.size for batch in self.backlog)


def series_of(graph: str, name: str) -> str:
    return f"{graph}:{name}"


def key_of(graph: str, name: str) -> str:
    """What Redis knows a schedule by."""
    return digest(graph, name)


SCHEDULE: Codec[ScheduleRow] = Codec(ScheduleRow, "a schedule")
DECLARATION: Codec[list[ScheduleSpec]] = Codec(list[ScheduleSpec], "a graph's schedules")
