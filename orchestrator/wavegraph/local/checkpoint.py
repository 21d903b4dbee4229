"""One run's place in a checkpointer: loading it, saving it, and telling a rival writer from a stream's reader."""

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
    """What to call it in a message."""
    unread: list[GraphStreamEvent] = field(default_factory=list)
    """As the checkpoint has them."""
    answering: list[str] = field(default_factory=list)
    """The questions that the next save closes."""
    _revision: str | None = None
    _save: str | None = None
    _writer: document.Writer | None = None

    def load(self) -> Record | None:
        stored = self.checkpointer.load(self.thread_id)
        if stored is None:
            return None
        record, self.unread, self._save, sections = self._parse(stored.text)
        self._revision, self._writer = stored.revision, document.Writer(record, sections)
        return record

    def save(self, record: Record, unread: Sequence[GraphStreamEvent] = ()) -> None:
        """`record` is the one that was loaded, if any was."""
        self._writer = self._writer or document.Writer(record)
        changed = record.flush().rows
        self._writer.note(changed)
        if not changed and len(unread) == len(self.unread):
            return
        save = uuid4().hex if changed else self._save
        text = self._writer.write(unread, save)
        while True:
            try:
                self._revision = self.checkpointer.save(self.thread_id, text, self._revision)
                break
            except CheckpointConflictError:
                if not self._catch_up():
                    raise
        self._save, self.unread, self.answering = save, list(unread), []

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(f"cannot resume from {self.name}: {reason}")

    def _catch_up(self) -> bool:
        """After a conflict: True if the other writer only noted how far a stream was read, which takes no run over."""
        stored = self.checkpointer.load(self.thread_id)
        if stored is None or stored.revision == self._revision:
            return False
        theirs = self._parse(stored.text)
        if theirs.save == self._save:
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
