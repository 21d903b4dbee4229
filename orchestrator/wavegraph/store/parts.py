"""The budget of one script, and how a commit that is over it is split into parts.

Each part is an ordinary commit with a revision of its own. All but the first are stored beforehand, each under the
revision that it follows. So once the first has been committed, any coordinator can commit the rest, each exactly once,
and no step is taken until they are all in. Other runs' commands get to Redis between any two parts.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

T = TypeVar("T")

Commit: TypeAlias = dict[str, Any]
"""The parameters of `commit.lua`."""

BUDGET = 25_000
"""What one script may do, in units of about a microsecond. `benchmarks/scripts.py` checks the costs below."""

_COSTS = {
    "values": 4,
    "fields": 4,
    "deleted_rows": 2,
    "events": 2,
    "outbox": 15,
    "closed_questions": 10,
    "opened_questions": 15,
    "receives": 30,
    "revoked": 35,
    "awaited_stops": 50,
    "timers": 10,  # One of them ends the wait for those stops.
    "starts": 40,
    "metrics": 8,
}
"""The cost of one member of each parameter. Parts keep this order, so that nothing comes before what it refers to."""

_UNTIL_THE_LAST: Commit = {"facts_used": 0, "status": "running", "restarts": []}
"""Only the last part has these of the commit's. A task is restarted only once the fact of its loss has been used."""

MOST_RESTARTS = 200
"""The most losses that one step handles, since its restarts come on top of its last part."""

_COST_OF_AN_ADDRESS = 30
_BYTES_A_UNIT = 160
_HEAD_ROWS = ("scope/", "run/")


def split(
    commit: Commit, new_rows: Container[str], marker: Mapping[str, object], unmarked: Mapping[str, object]
) -> list[Commit]:
    """The commit's parts, or the commit alone if it is within the budget.

    The first part sets the fields `marker`, which keep older releases away, and the last sets `unmarked`.
    """
    if cost_of(commit) <= BUDGET:
        return [commit]
    # Clients read between the parts. New rows go first, so that no row which they can reach names a missing one.
    names = sorted(commit["fields"], key=lambda name: (name not in new_rows, name.startswith(_HEAD_ROWS)))
    whole = commit | {"fields": {name: commit["fields"][name] for name in names if name not in marker}}
    members = ((name, member) for name in _COSTS for member in _members(whole[name]))
    groups = list(batches(members, lambda each: _COSTS[each[0]] + _size(each[1])))
    if len(groups) < 2:
        return [commit]
    revisions = [commit["read_revision"], *(uuid4().hex for _ in groups[1:]), commit["revision"]]
    parts: list[Commit] = []
    for group, read_revision, revision in zip(groups, revisions, revisions[1:], strict=False):
        part = whole | _UNTIL_THE_LAST | {"read_revision": read_revision, "revision": revision}
        for name in _COSTS:
            part[name] = type(whole[name])(member for owner, member in group if owner == name)
        parts.append(part)
    parts[0]["fields"] |= marker
    parts[0]["staged"] = revisions[1:-1]
    parts[-1]["fields"] |= unmarked
    parts[-1] |= {name: commit[name] for name in _UNTIL_THE_LAST}
    return parts


def cost_of(commit: Commit) -> float:
    parameters = ((cost, commit[name]) for name, cost in _COSTS.items() if commit[name])
    return sum(cost * len(each) + sum(map(_size, _members(each))) for cost, each in parameters)


def hash_batches(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Fields of a hash, in batches that one script can write."""
    return [dict(batch) for batch in batches(fields.items(), lambda field: _COSTS["fields"] + _size(field))]


def batches(members: Iterable[T], cost: Callable[[T], float]) -> Iterator[list[T]]:
    """The members in order, in batches that are within the budget unless they have only one."""
    batch: list[T] = []
    spent = 0.0
    for member in members:
        spent += (own := cost(member))
        if spent > BUDGET and batch:
            yield batch
            batch, spent = [], own
        batch.append(member)
    if batch:
        yield batch


def _members(parameter: Any) -> Iterable[Any]:
    return parameter.items() if isinstance(parameter, dict) else parameter


def _size(member: object) -> float:
    if isinstance(member, dict):
        if "addresses" in member:  # A receive is listed once for each of its names.
            return len(member["addresses"]) * _COST_OF_AN_ADDRESS
        return sum([len(text) for text in member.values() if isinstance(text, str)]) / _BYTES_A_UNIT
    text = member[1] if isinstance(member, tuple) else member
    return len(text) / _BYTES_A_UNIT if isinstance(text, str) else 0
