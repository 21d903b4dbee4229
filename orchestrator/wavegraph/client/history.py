"""A run's history: its waves, the state after each, and its export as a checkpoint.

A merged wave and its patches never change, so these functions are safe on a run that is still going.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from wavegraph import engine
from wavegraph.checkpoints import document
from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import InvalidInput, RunConflict
from wavegraph.model.rows import ROOT, Wave
from wavegraph.model.state import Ref, State, is_private
from wavegraph.store.runs import moment
from wavegraph.values.record import Record


@dataclass(frozen=True)
class WaveSummary:
    number: int
    nodes: list[str]
    started: datetime
    ended: datetime | None
    """`None` until the wave has merged. Before that, it has changed nothing."""
    wrote: dict[str, list[str]]
    """Node to the keys that it set."""
    changes: State
    """Those keys' new values, private ones left out."""
    errors: dict[str, str]
    replaced: list[str] = field(default_factory=list)
    """The keys with a reducer that a `Replace` set."""


@dataclass(frozen=True)
class ForkSummary:
    source: str
    """The id of the run that was forked, which may have been deleted since."""
    wave: int
    patch: State
    """The keys that were replaced after that wave."""


def lineage_of(record: Record) -> list[ForkSummary]:
    return [ForkSummary(point.source, point.wave, record.public(point.patch)) for point in record.lineage]


def history_of(record: Record, after: int, limit: int | None) -> list[WaveSummary]:
    count = record.root.waves if record.run.scopes else 0
    numbers = range(after + 1, count + 1)[:limit]
    waves = waves_of(record, numbers)
    record.patches.load(f"{ROOT}/{wave.state.top}" for wave in waves if wave.state)
    changes = [_changes(record, wave) for wave in waves]
    record.texts({ref: ref for refs in changes for ref in refs.values()})  # Loads all the values in one round trip.
    return [
        WaveSummary(
            number=number,
            nodes=list(wave.nodes),
            started=moment(wave.started),
            ended=None if wave.ended is None else moment(wave.ended),
            wrote=dict(wave.wrote),
            changes=record.public(refs),
            errors=_errors(record, wave),
            replaced=list(wave.replaced),
        )
        for number, wave, refs in zip(numbers, waves, changes, strict=True)
    ]


def state_at(record: Record, wave: int | None) -> State:
    """The public keys and `errors` after that wave and any fork's patch of it, or the latest if `wave` is `None`."""
    if not record.run.scopes:
        raise RunConflict(f"run {record.run.id!r} has no state yet, because no coordinator has started it")
    if wave is None:
        return record.public(record.refs(record.root.state)) | {"errors": dict(record.root.errors)}
    merged = record.root.waves - record.root.in_wave
    if type(wave) is not int or not 0 <= wave <= merged:
        raise InvalidInput(f"run {record.run.id!r} has no wave {wave!r}. Choose from 0, its input, to {merged}.")
    snapshot = waves_of(record, range(wave, wave + 1))[0].state if wave else None
    if snapshot is None:
        return record.public(record.patches[f"{ROOT}/0"]) | {"errors": {}}
    patched = {} if wave is None else record.fork_patch(wave)
    return record.public({**record.refs(snapshot), **patched}) | {"errors": record.value(snapshot.errors)}


def waves_of(record: Record, numbers: range) -> list[Wave]:
    return record.waves.many(f"{ROOT}/{number}" for number in numbers)


def _changes(record: Record, wave: Wave) -> Mapping[str, Ref]:
    """The public keys that the wave wrote. Its last patch has them all, even if that holds the whole state."""
    keys = [key for keys in wave.wrote.values() for key in keys if not is_private(key)]
    return {key: record.patches[f"{ROOT}/{wave.state.top}"][key] for key in keys} if wave.state else {}


def _errors(record: Record, wave: Wave) -> dict[str, str]:
    failed = {*wave.failed, *wave.handled}.intersection(wave.nodes)
    errors = record.value(wave.state.errors) if wave.state and failed else {}
    return {name: errors[name] for name in wave.nodes if name in failed}


def checkpoint_of(cluster: ClusterStore, uid: str) -> str:
    """The run as a checkpoint. Facts still in its inbox are applied, so that no finished node or answer is lost."""
    record, inbox = cluster.runs.whole(uid)
    run, now = record.run, cluster.database.now()
    for fact in inbox:
        engine.step(cluster.catalog.topology(engine.version_for(run, fact)), record, [fact], now)
    if not run.scopes:
        raise RunConflict(f"run {run.id!r} failed before its first wave was planned, so there is nothing to export")
    if run.pending:
        raise RunConflict(f"run {run.id!r} has not started, so there is nothing to export")
    run.deadline = run.due = None  # The deadline would pass while someone debugs the exported run.
    del record.lineages[""]  # A checkpoint keeps no history.
    record.flush()
    return document.write(record)
