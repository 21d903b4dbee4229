"""A run's past: its waves, the state after each, and a new run that starts from one.

A merged wave and its patches never change, so all this may read a run that is moving.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from wavegraph.client.cluster import MAP_WINDOW, Cluster
from wavegraph.engine.recovery import compatibility, forking
from wavegraph.exceptions import InvalidInput, RunConflict
from wavegraph.model.codec import digest
from wavegraph.model.facts import Retried, Submitted
from wavegraph.model.rows import ROOT, Wave
from wavegraph.model.state import Ref, State, is_own_public, is_private
from wavegraph.model.text import listing
from wavegraph.store.runs import moment
from wavegraph.values.encoding import check_keys
from wavegraph.values.record import Record
from wavegraph.values.submission import Input, new_run


@dataclass(frozen=True)
class WaveSummary:
    number: int
    nodes: list[str]
    started: datetime
    ended: datetime | None
    """`None` until it has merged. Until then it has changed nothing."""
    wrote: dict[str, list[str]]
    """Node to the keys that it set."""
    changes: State
    """Those keys' new values, private ones left out."""
    errors: dict[str, str]


def history_of(record: Record, after: int, limit: int | None) -> list[WaveSummary]:
    count = record.root.waves if record.run.scopes else 0
    numbers = range(after + 1, count + 1)[:limit]
    waves = _waves(record, numbers)
    record.patches.load(f"{ROOT}/{wave.state.top}" for wave in waves if wave.state)
    changes = [_changes(record, wave) for wave in waves]
    record.texts({ref: ref for refs in changes for ref in refs.values()})  # in one read
    return [
        WaveSummary(
            number=number,
            nodes=list(wave.nodes),
            started=moment(wave.started),
            ended=None if wave.ended is None else moment(wave.ended),
            wrote=dict(wave.wrote),
            changes=record.public(refs),
            errors=_errors(record, wave),
        )
        for number, wave, refs in zip(numbers, waves, changes, strict=True)
    ]


def state_at(record: Record, wave: int | None) -> State:
    """The public keys, and `errors`."""
    if not record.run.scopes:
        raise RunConflict(f"run {record.run.id!r} has no state yet, because no coordinator has started it")
    if wave is None:
        return record.public(record.refs(record.root.state)) | {"errors": dict(record.root.errors)}
    merged = record.root.waves - record.root.in_wave
    if type(wave) is not int or not 0 <= wave <= merged:
        raise InvalidInput(f"run {record.run.id!r} has no wave {wave!r}. Choose from 0, its input, to {merged}.")
    snapshot = _waves(record, range(wave, wave + 1))[0].state if wave else None
    if snapshot is None:
        return record.public(record.patches[f"{ROOT}/0"]) | {"errors": {}}
    return record.public(record.refs(snapshot)) | {"errors": record.value(snapshot.errors)}


def fork_of(
    cluster: Cluster, source: Record, wave: int, patch: State | None, private: State, run_id: str | None
) -> tuple[Record, Submitted | Retried, list[str]]:
    """The new run, on the graph's current version; the fact that starts it; and what to warn its owner of."""
    patch = check_keys({} if patch is None else patch, "the patch")
    if refused := [key for key in patch if not is_own_public(key)]:
        raise InvalidInput(f"a patch sets public keys, not {listing(refused)}. Give private ones as `private`.")
    if wave is None:
        raise InvalidInput("a fork needs the number of a wave")
    old, topology = source.run, cluster.catalog.current(source.run.graph)
    given = Input.of(state_at(source, wave) | patch | private | {"errors": {}}, topology)
    record, fact = new_run(topology, given, run_id, window=MAP_WINDOW, deadline=old.deadline, priority=old.priority)
    record.run.input = digest(old.uid, wave, Input.of(patch).digest)  # so that only the same fork counts as a repeat

    waves = _waves(source, range(1, source.root.waves + 1))
    later = {key for each in waves[wave:] for keys in each.wrote.values() for key in keys}
    earlier = {key for each in waves[:wave] for keys in each.wrote.values() for key in keys}
    record.run.private = list(dict.fromkeys([*(key for key in old.private if key not in later - earlier), *private]))
    if not wave:
        return record, fact, compatibility.warnings(topology, record, private)

    record.run.version = old.version
    patched = {key: fact.state[key] for key in patch}
    forking.fork(cluster.catalog.topology(old.version), source, waves[:wave], record, patched, cluster.database.now())
    if problems := compatibility.obstacles(topology, record):
        raise RunConflict(f"cannot fork run {old.id!r} after wave {wave}: {'; '.join(problems)}")
    return record, Retried(version=topology.version), compatibility.warnings(topology, record, private, is_fork=True)


def _waves(record: Record, numbers: range) -> list[Wave]:
    return record.waves.many(f"{ROOT}/{number}" for number in numbers)


def _changes(record: Record, wave: Wave) -> Mapping[str, Ref]:
    """The latest patch has them all, whether it holds the wave's changes or the whole state."""
    keys = [key for keys in wave.wrote.values() for key in keys if not is_private(key)]
    return {key: record.patches[f"{ROOT}/{wave.state.top}"][key] for key in keys} if wave.state else {}


def _errors(record: Record, wave: Wave) -> dict[str, str]:
    failed = {*wave.failed, *wave.handled}.intersection(wave.nodes)
    errors = record.value(wave.state.errors) if wave.state and failed else {}
    return {name: errors[name] for name in wave.nodes if name in failed}
