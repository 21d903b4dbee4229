"""Encrypts what a run stores in Redis, so that all code above the store sees only plain text.

Each writer uses its own first key, and each ciphertext names its key, so a live run may have several. Its hash lists
them among its `features`, as `key:ID`, which keeps away every process that lacks one. A run that was submitted with a
key also has the feature `encrypted`: it is *strict*, and plain text in it is altered data.

Values, and two kinds of row, are named by a digest of users' data. Their stored names are keyed, and their ciphertexts
begin with the plain name. A reader looks for them under each of its keys, and under none.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wavegraph.model.codec import digest
from wavegraph.model.commands import TASK, Task
from wavegraph.model.facts import FACT, Fact
from wavegraph.model.formats import ENCRYPTED, KEY_FEATURE
from wavegraph.model.state import Ref
from wavegraph.store.database import Database
from wavegraph.values import encryption
from wavegraph.values.encryption import NO_KEY, AlteredData, decrypt, encrypt, key_id_of

_DIGEST_LENGTH = 32
_ROWS_NAMED_BY_DIGEST = ("signal_id/", "receiver/")
_FACTS_WITHOUT_DATA = {"started", "lost", "revoked", "woke", "recovered", "migrated", "cancelled"}
"""Scripts write these in plain text, and so may a process that has no key."""
_BESIDE = f'{{"encrypted": "{encryption.PREFIX}'
_MOST_REMEMBERED = 10_000

_strict: dict[str, bool] = {}
"""By uid. It never changes for a run, so a worker learns it once, with its claim."""


@dataclass(frozen=True)
class RunCipher:
    uid: str
    is_strict: bool = False

    @classmethod
    def new(cls, uid: str) -> RunCipher:
        """For a run that this process submits."""
        return cls(uid, bool(encryption.current_key_id()))

    @classmethod
    def with_features(cls, uid: str, features: str | None) -> RunCipher:
        """`features` is that field of the run's hash."""
        is_strict = ENCRYPTED in (features or "").split()
        if encryption.key_ids():
            if len(_strict) >= _MOST_REMEMBERED:
                _strict.clear()
            _strict[uid] = is_strict
        return cls(uid, is_strict)

    @classmethod
    def of(cls, database: Database, uid: str) -> RunCipher:
        """It takes a round trip only in a process that has keys, and only if that has not met the run before."""
        if not encryption.key_ids():
            return cls(uid)
        if (is_strict := _strict.get(uid)) is not None:
            return cls(uid, is_strict)
        [found] = database.pipeline([("HMGET", database.keys.run(uid), "format", "features")], despite_damage=True)
        return cls.with_features(uid, found[1]) if found and found[0] else cls(uid)

    @cached_property
    def key_id(self) -> str:
        """The key to write with. A strict run is encrypted even by a process whose list begins with `none`."""
        return encryption.current_key_id() or (next(iter(encryption.key_ids()), NO_KEY) if self.is_strict else NO_KEY)

    def features(self, stored: str | None = None, inbox: Sequence[str] = ()) -> list[str]:
        """The features of encryption that the run has once this process has written to it.

        They include the keys of the facts that it has read, because the values that came with those stay as they are.
        """
        key_ids = {*keys_among(stored), *keys_in(inbox), self.key_id} - {NO_KEY}
        return [ENCRYPTED] * self.is_strict + [KEY_FEATURE + key_id for key_id in sorted(key_ids)]

    def encrypt(self, text: str, place: str) -> str:
        return encrypt(text, self._context(place), self.key_id) if self.key_id else text

    def decrypt(self, stored: str, place: str) -> str:
        return decrypt(stored, self._context(place), f"the run's {place}", required=self.is_strict)

    def encrypt_rows(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of the run's hash for these rows."""
        if not (key_id := self.key_id):
            return dict(rows)
        return dict(
            _encrypt_named(name, text, self._context("row"), key_id)
            if name.startswith(_ROWS_NAMED_BY_DIGEST)
            else (name, _beside(encrypt(text, self._context(f"row {name}"), key_id), _timeout_in(name, text)))
            for name, text in rows.items()
        )

    def decrypt_rows(self, fields: Mapping[str, str]) -> dict[str, str]:
        """The rows that these fields of the run's hash hold, by their plain names."""
        rows, renamed = {}, []
        for name, text in fields.items():
            if text.startswith(_BESIDE) and name.startswith("work/"):
                rows[name] = self.decrypt(_ciphertext_in(text), f"row {name}")
            elif not (self.is_strict or text.startswith(encryption.PREFIX)):
                rows[name] = text
            elif name.startswith(_ROWS_NAMED_BY_DIGEST) and key_id_of(text):
                renamed.append(_decrypt_named(name, text, self._context("row"), "a row of the run"))
            else:
                rows[name] = self.decrypt(text, f"row {name}")
        return rows | dict(renamed)

    def encrypt_values(self, values: Mapping[Ref, str]) -> Mapping[str, str]:
        return encrypt_values(values, self.key_id)

    def decrypt_values(self, fields: Mapping[str, str]) -> dict[Ref, str]:
        """A strict run may have plain values too: from its series or a signal, stored before there was a key."""
        values = {}
        for name, text in fields.items():
            if key_id_of(text):
                name, text = _decrypt_named(name, text, "value", "a value of the run")
            elif self.is_strict and name[1:] != digest(text):
                raise AlteredData("a value of the run")
            values[name] = text
        return values

    def encrypt_private(self, texts: Mapping[str, str]) -> dict[str, str]:
        return {name: self.encrypt(text, f"private value {name}") for name, text in texts.items()}

    def private_values(self, names: Iterable[str], stored: Iterable[str | None]) -> dict[str, Any]:
        """Those that exist, decrypted and parsed."""
        found = zip(names, stored, strict=True)
        return {name: json.loads(self.decrypt(text, f"private value {name}")) for name, text in found if text}

    def encrypt_task(self, task: Task) -> str:
        """`lua/lib/inputs.lua` reads the numbers of its snapshot."""
        if not self.key_id:
            return TASK.dump(task)
        snapshot = {name: getattr(task.snapshot, name) for name in ("scope", "base", "top", "taken")}
        return _beside(self.encrypt(TASK.dump(task), f"task {task.id}"), {"snapshot": snapshot})

    def decrypt_task(self, task_id: int, stored: str) -> str:
        return self.decrypt(_ciphertext_in(stored), f"task {task_id}")

    def encrypt_fact(self, fact: Fact) -> str:
        return self.encrypt(FACT.dump(fact), "fact")

    def decrypt_fact(self, stored: str) -> str:
        """A script writes its facts in plain text. Two of them enclose a text that someone else has encrypted."""
        if not self.is_strict and encryption.PREFIX not in stored:
            return stored
        if key_id_of(stored):
            return self.decrypt(stored, "fact")
        fact = json.loads(stored)
        match fact:
            case {"type": "signal_offered", "signal": str(signal), "token": str(token)}:
                fact["signal"] = json.loads(decrypt(signal, f"signal {token}", "a signal", required=True))
            case {"type": "turn_came", "carried": str(carried), "series": str(series)}:
                fact["carried"] = carried_refs(json.dumps(carried), series)
            case {"type": "signal_offered" | "turn_came"}:  # What they enclose was stored before there was a key.
                return stored
            case {"type": str(kind)} if kind in _FACTS_WITHOUT_DATA and not fact.get("requester"):
                return stored
            case _:
                return self.decrypt(stored, "fact")
        return json.dumps(fact)

    def decrypt_fault(self, stored: str | None) -> str | None:
        """Why the run is quarantined. A script gives its own reasons in plain text."""
        return stored and decrypt(stored, self._context("fault"), "the run's fault")

    def _context(self, place: str) -> str:
        """It says whether the run is strict, so that nobody can make room for plain text by removing that feature."""
        return f"{self.uid} {self.is_strict:d} {place}"


def require_keys(features: str | None, what: str = "the run") -> None:
    """Raise `MissingKey` unless this process has each key that these features of a run name."""
    for key_id in keys_among(features):
        encryption.require_key(key_id, what)


def keys_among(features: str | None) -> list[str]:
    return [each.removeprefix(KEY_FEATURE) for each in (features or "").split() if each.startswith(KEY_FEATURE)]


def keys_in(inbox: Sequence[str]) -> list[str]:
    """Those of this process's keys that these facts use. Any other id may be just text that a user has written."""
    return [each for each in encryption.key_ids() if any(f"{encryption.PREFIX}{each}:" in entry for entry in inbox)]


def encrypt_values(values: Mapping[Ref, str], key_id: str) -> Mapping[str, str]:
    """A value is bound to its name and not to a run, because signals and series pass it from one to another."""
    return dict(_encrypt_named(ref, text, "value", key_id) for ref, text in values.items()) if key_id else values


def value_size(ref: Ref, stored_name: str, stored_size: int) -> int:
    """The bytes of a value's JSON, from the length of what is stored for it."""
    return stored_size if stored_name == ref else encryption.plain_size(stored_size) - len(ref) - 1


def value_names(ref: Ref) -> list[str]:
    """Each name under which a value may be stored."""
    return list(dict.fromkeys([*(stored_name(ref, key_id) for key_id in encryption.key_ids()), ref]))


def row_names(name: str) -> list[str]:
    """Each name under which a row may be stored."""
    return value_names(name) if name.startswith(_ROWS_NAMED_BY_DIGEST) else [name]


def superseded_rows(changed: Mapping[str, str | None], written: Mapping[str, object]) -> list[str]:
    """The fields to delete: those of rows that are gone, and the names under other keys of rows that are written.

    The plain name of such a row is not listed, because the list may be stored as a part. A keyed name overrides it.
    """
    return [
        stored
        for name, text in changed.items()
        for stored in row_names(name)
        if stored not in written and (text is None or stored != name)
    ]


def stored_name(name: str, key_id: str) -> str:
    """The name with the digest at its end keyed."""
    return name[:-_DIGEST_LENGTH] + encryption.keyed(name, key_id) if key_id else name


def enclosed(text: str, context: str, key_id: str) -> str:
    """JSON for a script to put inside a fact: the text itself, or its ciphertext as a string."""
    return json.dumps(encrypt(text, context, key_id)) if key_id else text


def carried_refs(stored: str, series: str) -> dict[str, Ref]:
    """Read the field `carried` of a series' hash."""
    found = json.loads(stored)
    if isinstance(found, str):
        found = json.loads(decrypt(found, f"carried {series}", f"the state of the series {series!r}", required=True))
    return dict(found)


def _beside(ciphertext: str, for_scripts: Mapping[str, object]) -> str:
    """The ciphertext, with a plain copy of the few fields that a script reads in it."""
    return json.dumps({"encrypted": ciphertext, **for_scripts}) if for_scripts else ciphertext


def _ciphertext_in(stored: str) -> str:
    return stored.split('"', 4)[3] if stored.startswith(_BESIDE) else stored


def _timeout_in(name: str, text: str) -> dict[str, object]:
    """What `postponed` in `lua/lib/pauses.lua` reads of a row."""
    if not (name.startswith("work/") and '"due":' in text):
        return {}
    work = json.loads(text)
    return {field: work[field] for field in ("due", "phase", "since") if field in work}


def _encrypt_named(name: str, text: str, context: str, key_id: str) -> tuple[str, str]:
    stored = stored_name(name, key_id)
    return stored, encrypt(f"{name} {text}", f"{context} {stored}", key_id)


def _decrypt_named(stored: str, text: str, context: str, what: str) -> tuple[str, str]:
    name, _, text = decrypt(text, f"{context} {stored}", what).partition(" ")
    return name, text
