"""Encrypts the checkpoints that pass to and from a store. The store still gets a JSON document in ASCII."""

from __future__ import annotations

import json
from dataclasses import dataclass

from wavegraph.checkpoints.protocol import Checkpoint, Checkpointer
from wavegraph.exceptions import CheckpointError, DamagedRecord
from wavegraph.model.formats import FORMAT
from wavegraph.values import encryption
from wavegraph.values.encryption import AlteredData


@dataclass
class Encrypting:
    """A checkpoint is bound to its thread. One that was saved for no thread, as a single file is, opens as any."""

    store: Checkpointer
    name: str
    """What error messages call the checkpoint."""

    def load(self, thread_id: str) -> Checkpoint | None:
        stored = self.store.load(thread_id)
        try:
            return stored and stored._replace(text=_decrypted(stored.text, thread_id))
        except DamagedRecord as error:
            raise CheckpointError(f"cannot resume from {self.name}: {error}") from None

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        return self.store.save(thread_id, encrypted(text, thread_id), expected)


def encrypted(text: str, thread_id: str) -> str:
    if not encryption.current_key_id():
        return text
    ciphertext = encryption.encrypt(text, f"checkpoint {thread_id}")
    return json.dumps({"format": FORMAT, "thread": thread_id, "encrypted": ciphertext})


def _decrypted(text: str, thread_id: str) -> str:
    if '"encrypted"' not in text:
        return text
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):  # The reader of the format says what is wrong with it.
        return text
    match document:
        case {"thread": str(thread), "encrypted": str(ciphertext)}:
            if thread and thread_id and thread != thread_id:
                raise AlteredData("it")
            return encryption.decrypt(ciphertext, f"checkpoint {thread}", "it", required=True)
    return text
