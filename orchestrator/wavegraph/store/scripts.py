"""Assembles the scripts in `lua/`, and passes them their parameters by name.

A script's file starts with Redis's `#!lua` line. `-- uses NAME` includes the library `lua/lib/NAME.lua`, and
`---@param NAME TYPE` declares a parameter, which becomes a local variable. The script also gets `keys` from `keys.py`,
and the constants below, so that Python and Lua cannot disagree about them. `-- batched` lets one command carry many
calls of it (see `calls.py`). What stands before that line runs once, and what follows it runs for each call.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

from wavegraph.broker import messages
from wavegraph.model import formats, routing
from wavegraph.model.asks import Question
from wavegraph.model.bulk import BULK_TURNS
from wavegraph.model.celery_tasks import CALL_PREFIX
from wavegraph.model.commands import wait_timer, work_timer
from wavegraph.model.limits import COMPUTING, WHOLE_TASK
from wavegraph.model.outbox import CACHE_EXPIRY, CHILDREN, SIGNALS, TURNS
from wavegraph.model.requests import MOST_AUDITED
from wavegraph.model.rows import ENDED
from wavegraph.model.series import REPLACED
from wavegraph.model.state import SEGMENTED, STORED
from wavegraph.store.keys import lua_table
from wavegraph.values import encryption


class _Type(NamedTuple):
    encode: Callable[[Any], Iterable[object]]
    decode: str
    """A Lua expression, in terms of `lua/lib/prelude.lua`."""


def _with_length(members: Iterable[object]) -> list[object]:
    listed = list(members)
    return [len(listed), *listed]


_COMMENT = re.compile(r"^ *--.*\n", re.M)
_FUNCTION = re.compile(r"^(local function (?:.* end$|(?s:.*?)^end$))", re.M)

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_TYPES = {
    "string": _Type(lambda text: [text], "next_argument()"),
    "string?": _Type(lambda text: [text or ""], "next_optional()"),
    "number": _Type(lambda number: [number], "tonumber(next_argument())"),
    "number?": _Type(lambda number: ["" if number is None else number], "tonumber(next_argument())"),
    "boolean": _Type(lambda flag: [int(flag)], "next_argument() == '1'"),
    "list": _Type(_with_length, "next_list()"),
    "pairs": _Type(lambda mapping: _with_length(chain.from_iterable(mapping.items())), "next_list()"),
    "json": _Type(lambda data: ["[]" if data == [] else _to_json(data)], "cjson.decode(next_argument())"),
}
"""`pairs` is a dict that arrives as a list of keys and values in turn, which is how `HSET` takes it."""


def _constants() -> dict[str, object]:
    return {
        "FORMAT": formats.FORMAT,
        "BASE_FORMAT": formats.BASE_FORMAT,
        "FEATURES": dict.fromkeys(sorted(formats.FEATURES), True),
        "KEY_FEATURE": formats.KEY_FEATURE,
        "CIPHERTEXT_PREFIX": encryption.PREFIX,
        "ENDED": dict.fromkeys(sorted(ENDED), True),
        **{status.name: status.value for status in routing.TaskStatus},
        "QUESTION_TIMER": wait_timer(Question(id="", question="")),
        "WORK_TIMER": work_timer(""),
        "CALL_PREFIX": CALL_PREFIX,
        "SIGNALS_TOPIC": SIGNALS.name,
        "BULK_TOPIC": BULK_TURNS.name,
        "CHILDREN_TOPIC": CHILDREN.name,
        "TURNS_TOPIC": TURNS.name,
        "REPLACED": REPLACED,
        "MOST_AUDITED": MOST_AUDITED,
        "CACHE_TOPIC": CACHE_EXPIRY.name,
        "COMPUTING": COMPUTING,
        "WHOLE_TASK": WHOLE_TASK,
        "COORDINATORS": routing.COORDINATORS,
        "RECOVERY_PRIORITY": routing.RECOVERY_PRIORITY,
        "PERMIT_PRIORITY": routing.PERMIT_PRIORITY,
        "PRIORITY_SUFFIXES": {priority: routing.priority_queue("", priority) for priority in routing.PRIORITIES},
        "WAKE_MESSAGE": messages.wake_message("UID"),
        "STAMP_PATH": messages.STAMP_PATH,
        "CHORD_SIZE_KEY": messages.CHORD_SIZE_KEY,
        "CHORD_RESULTS_KEY": messages.CHORD_RESULTS_KEY,
        "CHORD_MEMBERS_KEY": messages.CHORD_MEMBERS_KEY,
        "CHORD_RESULT": messages.CHORD_RESULT,
        "CHORD_SECONDS": messages.CHORD_SECONDS,
        "CALLBACK_MESSAGE": messages.wake_message("%s", task=messages.CALLBACK),
        "STORED_REF": f'"([{STORED}{SEGMENTED}]%w+)"',
        "CHORD_KEYS": messages.chord_keys("%s"),
    }


@dataclass(frozen=True)
class Script:
    source: str
    sha: str
    parameters: dict[str, _Type]
    is_batched: bool

    def arguments(self, calls: Sequence[Mapping[str, Any]]) -> list[object]:
        """A batched script is told how many calls follow, and how many words each has."""
        if self.is_batched:
            return [len(calls), *chain.from_iterable(_with_length(self._words(given)) for given in calls)]
        [given] = calls
        return self._words(given)

    def _words(self, given: Mapping[str, Any]) -> list[object]:
        if given.keys() != self.parameters.keys():
            raise TypeError(f"the script takes {[*self.parameters]}, and was given {[*given]}")
        words: list[object] = []
        for name, kind in self.parameters.items():
            words += kind.encode(given[name])
        return words


@cache
def load_script(name: str) -> Script:
    flags, _, body = _read(name).partition("\n")
    prelude, *libraries = (_read(f"lib/{each}") for each in ["prelude", *re.findall(r"^-- uses (\w+)", body, re.M)])
    parameters = {each: _TYPES[kind] for each, kind in re.findall(r"^---@param (\w+) +(\S+)", body, re.M)}
    once, is_batched, body = body.rpartition("-- batched\n")
    call = "\n".join([*(f"local {each} = {kind.decode}" for each, kind in parameters.items()), body])
    code = "\n".join([prelude, *libraries, once, f"return each_call(function()\n{call}\nend)" if is_batched else call])
    code = _without_unused(_COMMENT.sub("", code))
    # A script builds its functions and tables anew for every command, so it gets only those that it mentions.
    constants = (
        f"local {each} = {_in_lua(value)}" for each, value in _constants().items() if re.search(rf"\b{each}\b", code)
    )
    keys = lua_table(re.findall(r"\bkeys\.(\w+)", code))
    source = "\n".join([flags, "local prefix = ARGV[1]", keys, *constants, code])
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest(), parameters, bool(is_batched))


def _without_unused(code: str) -> str:
    """Leave out each top-level function that nothing uses. Lua's scoping lets only later code do so."""
    kept, names = [], set[str]()
    for piece in reversed(_FUNCTION.split(code)):
        defined = re.match(r"local function (\w+)", piece)
        if not defined or defined[1] in names:
            kept.append(piece)
            names.update(re.findall(r"\w+", piece))
    return "".join(reversed(kept))


def _read(name: str) -> str:
    return (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")


def _in_lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_in_lua(key)}] = {_in_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_in_lua, value)) + "}"
    return json.dumps(value)
