"""Which formats and features this release reads, and which format it writes. `docs/formats.md` gives the policy."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Annotated, TypeAlias

from pydantic import AfterValidator

from wavegraph.exceptions import DamagedRecord

FORMAT = 2
"""The newest format that this release reads."""

BASE_FORMAT = 1
"""The format of all that needs no feature, which the previous release can therefore read too."""

SEGMENTS = "segments"
"""A reducer's key is stored as a base and its additions, and a pause refers to the run's waves without listing them."""

PARTS = "parts"
"""A large commit is stored in parts. A run needs this only between the first part and the last."""

WAITS = "waits"
"""A node has waited for something other than a person's answer."""

HELD_WAVES = "held_waves"
"""A subgraph waits between two waves, and only `RunRow.held_back` says that it is to go on."""

UNDO = "undo"
"""The graph has a node with `undo=`, or has `on_end`."""

SERIES = "series"
"""The run is in a series, has been given carried keys, or has a `start_at`."""

SCHEDULES = "schedules"
"""A schedule has fired the run. An older process would lose its time, and would not record how it ends."""

CORRECTIONS = "corrections"
"""An approver has corrected a tool's arguments. An older worker would fail on that answer."""

PAUSES = "pauses"
"""The process keeps to a graph's pause. No run needs this, since a task that waits has a state of format 1."""

BULK = "bulk"
"""A coordinator carries out bulk actions. No run needs this."""

CACHE = "cache"
"""The graph has a node with `cache=`. An older worker would give that node the whole state."""

COMPOSITION = "composition"
"""The graph has `inputs=`, `outputs=` or `several=`, or a node has returned a `Replace`, or a router several labels."""

ENCRYPTED = "encrypted"
"""The run was submitted with an encryption key, so plain text in it is altered data."""

KEY_FEATURE = "key:"
"""With a key's id, it says that part of the run is encrypted with that key. Only the run's hash lists these two."""

FEATURES = {
    ENCRYPTED,
    COMPOSITION,
    BULK,
    CACHE,
    SEGMENTS,
    PARTS,
    WAITS,
    HELD_WAVES,
    UNDO,
    SERIES,
    SCHEDULES,
    CORRECTIONS,
    PAUSES,
}
"""The features that this release supports. A feature names an addition that an older process must not ignore."""


class NewerFormat(DamagedRecord):
    """Something stored is sound, but only a later release can read it."""

    left_to = "a newer"
    """Which process can, for a log line."""


def format_for(features: Collection[str]) -> int:
    """The format of a run or graph that needs these features. A release that knows no features must refuse it."""
    return FORMAT if features else BASE_FORMAT


def check_format(found: object, what: str, features: Iterable[str] = ()) -> None:
    """Raise unless this release can read what has that format number and needs those features."""
    if not str(found).isdecimal() or int(str(found)) < 1:
        raise DamagedRecord(f"{what} is damaged: it has no format version")
    if int(str(found)) > FORMAT:
        raise NewerFormat(
            f"{what} has format {found}, and this release reads up to format {FORMAT}. Upgrade wavegraph."
        )
    for feature in features:
        _check_feature(feature, what)


def _check_feature(feature: str, what: str = "it") -> str:
    if feature not in FEATURES and not feature.startswith(KEY_FEATURE):
        raise NewerFormat(f"{what} needs the feature {feature!r}, which this release lacks. Upgrade wavegraph.")
    return feature


Feature: TypeAlias = Annotated[str, AfterValidator(_check_feature)]
"""Reading one that this release lacks raises `NewerFormat`, even if the fields beside it cannot be read."""
