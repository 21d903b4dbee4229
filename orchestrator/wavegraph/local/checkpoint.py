"""Loads and saves one run's checkpoint, and handles conflicts with other writers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from wavegraph.checkpoints import document
from wavegraph.checkpoints.protocol import Checkpointer
from wavegraph.exceptions import CheckpointConflictError, CheckpointError, DamagedRecord
from wavegraph.model.events import GraphStreamEvent
from wavegraph.values.answers import already_resolved
from wavegraph.values.record import Record


@dataclass
class RunCheckpoint:
    checkpointer: Checkpointer
    thread_id: str
    name: str
    """What error messages call this checkpoint."""
    unread: list[GraphStreamEvent] = field(default_factory=list)
    """The stream's unread events, as last loaded or saved."""
    answering: list[str] = field(default_factory=list)
    """The questions that the next save closes."""
    _revision: str | None = None
    _save_id: str | None = None
    """Changes with the record. A save that only moves the read position keeps it."""
    _writer: document.Writer | None = None

    def load(self) -> Record | None:
        stored = self.checkpointer.load(self.thread_id)
        if stored is None:
            return None
        record, self.unread, self._save_id, sections = self._parse(stored.text)
        self._revision, self._writer = stored.revision, document.Writer(record, sections)
        return record

    def save(self, record: Record, unread: Sequence[GraphStreamEvent] = ()) -> None:
        """Save the record if it or the read position has changed. After `load`, pass the record that it returned."""
        self._writer = self._writer or document.Writer(record)
        changed = record.flush().rows
        self._writer.note(changed)
        if not changed and len(unread) == len(self.unread):
            return
        save = uuid4().hex if changed else self._save_id
        text = self._writer.write(unread, save)
        while True:
            try:
                self._revision = self.checkpointer.save(self.thread_id, text, self._revision)
                break
            except CheckpointConflictError:
                if not self._can_retry_save():
                    raise
        self._save_id, self.unread, self.answering = save, list(unread), []

    def start_over(self) -> None:
        """Have the next save replace the run that was loaded with another, if nobody has saved it since."""
        self._writer, self.unread = None, []

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(f"cannot resume from {self.name}: {reason}")

    def _can_retry_save(self) -> bool:
        """After a conflict, adopt the stored revision if the other writer only saved a stream's read position."""
        stored = self.checkpointer.load(self.thread_id)
        if stored is None or stored.revision == self._revision:
            return False
        theirs = self._parse(stored.text)
        if theirs.save == self._save_id:
            self._revision = stored.revision
            return True
        for question in self.answering:
            if question not in theirs.record.run.questions:
                raise already_resolved(question) from None
        return False

    def _parse(self, text: str) -> document.Document:
        try:
            return document.parse(text)
        except DamagedRecord as error:
            raise self.refusal(str(error)) from None
