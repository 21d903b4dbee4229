"""Checks what a caller hands in, before anything is stored, in the same way for both drivers."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeGuard, get_args
from uuid import uuid4

from pydantic import BaseModel

from wavegraph.exceptions import InvalidInput, WavegraphWarning
from wavegraph.model.codec import digest
from wavegraph.model.facts import Submitted
from wavegraph.model.formats import SERIES
from wavegraph.model.rows import Pending, Priority, RunRow
from wavegraph.model.series import IfBusy
from wavegraph.model.spans import ambient_traceparent
from wavegraph.model.state import ENGINE_KEYS, State, is_private
from wavegraph.model.text import is_unicode, key_path, listing
from wavegraph.model.topology import Topology
from wavegraph.settings import bounds
from wavegraph.values import carried_input, schemas, state_models
from wavegraph.values.cache_keys import cached_nodes, nodes_meant
from wavegraph.values.encoding import check_keys, decode_all, encode, fields_of
from wavegraph.values.input_mistakes import plain_secrets
from wavegraph.values.labels import check_labels, labels_in
from wavegraph.values.record import Record
from wavegraph.values.schema_encoder import SchemaEncoder

MAP_WINDOW = 1_000
"""On a cluster, how many items of one map are in flight when it sets no `concurrency`."""


@dataclass(frozen=True)
class Input:
    public: dict[str, str]
    """Each key's JSON."""
    private: State

    @classmethod
    def of(cls, state: object, graph: Topology | None = None) -> Input:
        """Encode an input. A model in it that the state model of `graph` will rebuild must come back equal."""
        if isinstance(state, BaseModel):
            is_rebuilt = graph and graph.schema and SchemaEncoder(graph.schema).class_of(state)
            fields = decode_all(state_models.state_of(state)) if is_rebuilt else fields_of(state)
            fields = carried_input.without_defaults(fields, state, graph.carry if graph else ())
            state = fields | (state.__pydantic_private__ or {})
        state = check_keys({} if state is None else state, "the input")
        is_result = "_run_id" in state and "_status" in state
        if state.get("errors") and not is_result:
            raise InvalidInput("the input has the key 'errors', where the engine reports failed nodes. Rename it.")
        own = {key: value for key, value in state.items() if key not in ENGINE_KEYS}
        return cls(
            public={key: _encode(value, key, graph) for key, value in own.items() if not is_private(key)},
            private={key: value for key, value in own.items() if is_private(key)},
        )

    @property
    def values(self) -> State:
        return decode_all(self.public)

    @property
    def digest(self) -> str:
        """A digest of the public input, which does not depend on the order of its keys."""
        return digest(json.dumps(self.values, sort_keys=True))


def _encode(value: object, key: str, graph: Topology | None) -> str:
    for schema in graph.schemas if graph else ():
        if field := SchemaEncoder(schema).field(key):
            return field.encode(value, key)
    return encode(value, key)


def check_deadline(deadline: object) -> None:
    if deadline is not None and not is_duration(deadline):
        raise InvalidInput(f"deadline must be a positive number of seconds, not {deadline!r}")


def new_run(
    topology: Topology,
    given: Input,
    run_id: str | None,
    *,
    window: int,
    deadline: float | None = None,
    priority: Priority = "normal",
    checks_early: bool = True,
    labels: Mapping[str, str] | None = None,
    series: str | None = None,
    start_at: datetime | None = None,
    takes_turn: bool = False,
    refresh: Sequence[str] = (),
) -> tuple[Record, Submitted]:
    """Make a new run's record, with its first row and its input's values, and the fact that starts the run.

    Without `checks_early`, only the run's first task judges the input. `labels` override those in the input.
    With a `series`, or with `takes_turn` in one process, the run waits for its turn and the carried keys.
    """
    if takes_turn := takes_turn or series is not None:
        carried_input.check_additions(topology, given.public)
    if topology.schema and checks_early:
        values, what = given.values, f"the input of {topology.name!r}"
        schema = carried_input.relaxed(topology.schema, topology.carry) if takes_turn else topology.schema
        schemas.check(values, schema, what, of_type=True)
        if steps := next(plain_secrets(values, topology.schema, topology.schema), None):
            message = (
                f"{what} gives the secret {key_path('', steps)} as plain text, which is stored and shown like any "
                "public value. Put it under a private key, which is one that starts with '_'"
            )
            warnings.warn(message, WavegraphWarning, stacklevel=4)
    check_deadline(deadline)
    if priority not in get_args(Priority):
        raise InvalidInput(f"there is no priority {priority!r}, only {listing(get_args(Priority))}")
    uid = uuid4().hex
    record = Record()
    record.runs[""] = RunRow(
        id=uid if run_id is None else check_id(run_id, "a run's id"),
        uid=uid,
        graph=topology.name,
        version=topology.version,
        input=given.digest,
        max_events=bounds().max_events,
        window=window,
        priority=priority,
        deadline=deadline,
        private=list(given.private),
        features=list(topology.features),
        refresh=check_refresh(topology, refresh),
        traceparent=ambient_traceparent(),
        labels=check_labels({**labels_in(topology, given.public), **(labels or {})}),
    )
    if takes_turn or start_at is not None:
        run = record.run
        run.series = None if series is None else check_id(series, "a series' name")
        run.start_at, run.pending = start_time(start_at), Pending(needs_turn=takes_turn)
        run.features.append(SERIES)
    return record, Submitted(state={key: record.put_text(text) for key, text in given.public.items()})


def check_refresh(topology: Topology, refresh: object) -> list[str]:
    """The full names of the cached nodes that `refresh` names, or that are inside a subgraph that it names."""
    names = check_names(refresh, "refresh", "a node's name")
    cached = list(cached_nodes(topology)) if names else []
    return sorted({node for name in names for node in nodes_meant(topology.name, cached, name, "refresh")})


def start_time(start_at: object) -> float | None:
    if start_at is None:
        return None
    if not isinstance(start_at, datetime):
        raise InvalidInput(f"start_at must be a datetime, not {start_at!r}")
    if start_at.utcoffset() is None:
        raise InvalidInput(f"start_at={start_at} has no time zone, so each machine would read it differently. Add one.")
    if start_at.year > datetime.now().year + 100:
        raise InvalidInput(f"start_at={start_at} is more than 100 years away")
    return max(start_at.timestamp(), 0.0)


def check_if_busy(if_busy: object, series: object) -> None:
    if if_busy not in get_args(IfBusy):
        raise InvalidInput(f"if_busy must be one of {listing(get_args(IfBusy))}, not {if_busy!r}")
    if if_busy != "queue" and series is None:
        raise InvalidInput(f"if_busy={if_busy!r} needs a series")


def check_id(text: object, what: str) -> str:
    if not isinstance(text, str) or not text:
        raise InvalidInput(f"{what} must be a string that is not empty, not {text!r}")
    if len(text) > bounds().max_id_length:
        raise InvalidInput(f"{what} has {len(text):,} characters, and {bounds().passed('max_id_length')}")
    if not is_unicode(text):
        raise InvalidInput(f"{what} is not valid Unicode: {text!r}")
    return text


def check_flag(value: object, name: str) -> None:
    """Accept only a bool, because a string such as `force="no"` is true."""
    if not isinstance(value, bool):
        raise InvalidInput(f"{name} must be True or False, not {value!r}")


def is_number(value: object, least: float, most: float) -> TypeGuard[float]:
    """Whether it is an int or a float in that range. A bool is neither."""
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most


def check_names(value: object, parameter: str, what: str) -> list[str]:
    """Check a list of names. A single string counts as one name."""
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        raise InvalidInput(f"{parameter} must be a list of names, not {value!r}")
    return [check_id(name, what) for name in ([value] if isinstance(value, str) else value)]


def check_private(private: object) -> State:
    values = check_keys({} if private is None else private, "private")
    if public := [key for key in values if not is_private(key) or key in ENGINE_KEYS]:
        raise InvalidInput(f"private takes your own keys that start with '_', not {listing(public)}")
    return values


def is_duration(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value) and value > 0
