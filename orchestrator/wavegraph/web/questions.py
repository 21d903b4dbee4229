"""Questions as an inbox needs them: what identifies the text that a person read, and what became of a question."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import InterruptAlreadyResolved
from wavegraph.model import rows
from wavegraph.model.codec import digest
from wavegraph.model.interrupts import Interrupt, follow_up_id, refusal_note
from wavegraph.values.views import interrupt_of
from wavegraph.web.encoding import to_json
from wavegraph.web.schemas import Listing


@dataclass(frozen=True, kw_only=True)
class QuestionView(Interrupt):
    prompt: str
    """The text of `question` without the note about a refusal."""
    fingerprint: str
    """Of the prompt, schema and metadata. A retry can ask something else under the same id."""
    follow_up_id: str
    """The id under which the node asks again, if its type refuses the answer to this one."""

    @classmethod
    def of(cls, interrupt: Interrupt) -> QuestionView:
        prompt = interrupt.question.removesuffix("" if interrupt.refusal is None else refusal_note(interrupt.refusal))
        return cls(
            **vars(interrupt),
            prompt=prompt,
            fingerprint=digest(to_json([prompt, interrupt.schema, interrupt.metadata]).decode()),
            follow_up_id=follow_up_id(interrupt.id),
        )


class QuestionListing(Listing[QuestionView]):
    total: int = Field(description="How many are open, on all pages together.")


@dataclass(frozen=True)
class QuestionStatus:
    id: str
    """The id that was asked about, or that of its latest follow-up. The other fields describe this question."""
    state: Literal["open", "closing", "answered", "expired", "withdrawn"]
    """`closing` means that it takes no more answers, and that no coordinator has yet recorded why."""
    question: QuestionView | None = None
    """Set if it is open."""
    by: str | None = None
    is_final: bool = False
    """It is closed, and no follow-up can come."""


def status_of(cluster: ClusterStore, uid: str, question_id: str) -> QuestionStatus:
    stored = cluster.runs.glance(uid)
    record, has_ended = stored.record, stored.status in rows.ENDED
    if (row := record.waits.peek(question_id)) is None:  # the run was deleted, and another has its id
        return QuestionStatus(question_id, "withdrawn", is_final=True)
    # The work is read before the follow-ups, so that work that is seen to be over has no follow-up left unseen.
    work = record.work.peek(row.work)
    is_over = has_ended or work is None or work.phase in ("done", "failed") or question_id not in work.waits
    while follow_up := record.waits.peek(follow_up_id(row.ask.id)):
        row = follow_up
    latest = row.ask.id
    if row.closed is not None or has_ended:
        return QuestionStatus(latest, _why_closed(row), by=row.by, is_final=is_over)
    if cluster.questions.unanswered(uid, [latest]):
        return QuestionStatus(latest, "open", QuestionView.of(interrupt_of(record, latest)))
    return QuestionStatus(latest, "closing")


def check_unchanged(cluster: ClusterStore, uid: str, question_id: str, fingerprint: str) -> None:
    """Refuse an answer to an earlier wording of the question. An unknown id is left for `Run.answer` to refuse."""
    record = cluster.runs.glance(uid).record
    if record.question(question_id) and QuestionView.of(interrupt_of(record, question_id)).fingerprint != fingerprint:
        raise InterruptAlreadyResolved(f"question {question_id!r} has changed since it was read. Read it again.")


def _why_closed(row: rows.Wait) -> Literal["answered", "expired", "withdrawn"]:
    is_late = row.closed is not None and row.ask.timeout is not None and row.closed >= row.opened + row.ask.timeout
    if is_late and row.by is None and row.result in (None, row.ask.default):
        return "expired"
    return "withdrawn" if row.result is None else "answered"
