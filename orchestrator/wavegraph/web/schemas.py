"""The parameters and bodies of requests and responses. The client's own dataclasses are sent as they are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import unquote

from fastapi import Header, Path, Query, Request
from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from wavegraph.client import RunSummary
from wavegraph.client.arguments import CURSOR, LARGEST_COUNT, LONGEST_PAGE
from wavegraph.client.stream_tokens import LIFETIME, LONGEST_LIFETIME
from wavegraph.model.requests import LONGEST_REASON
from wavegraph.model.rows import Priority
from wavegraph.model.series import IfBusy
from wavegraph.model.signals import KEEP_SECONDS, LONGEST_KEEP
from wavegraph.model.text import listing
from wavegraph.values.labels import check_labels
from wavegraph.values.submission import check_id, check_private, start_time
from wavegraph.web.problems import Refusal
from wavegraph.web.roles import Graphs, Role

T = TypeVar("T")


async def refuse_unknown_parameters(request: Request) -> None:
    """Refuse an unknown query parameter. Otherwise a misspelt filter would list every run."""
    known = [parameter.alias for parameter in _query_parameters(request.scope["route"].dependant)]
    for name in request.query_params:
        if name not in known:
            takes = f"only {listing(known)}" if known else "nor any other"
            raise Refusal(422, "invalid_input", f"this route has no parameter {name!r}, {takes}", name)


def _query_parameters(dependant: Any) -> list[Any]:
    return [*(each for inner in dependant.dependencies for each in _query_parameters(inner)), *dependant.query_params]


def _key_in(header: str) -> str:
    """Parse an `Idempotency-Key`. Its specification wants a quoted RFC 9651 string, but most clients send it bare."""
    if not header.isascii():
        raise ValueError("a header has no encoding, so give this key as id")
    if not header.startswith('"'):
        return header
    if not re.fullmatch(r'"(?:[^"\\]|\\["\\])*"', header):
        raise ValueError('it must end at its closing quote, and only " and \\ can follow a \\')
    return re.sub(r"\\(.)", r"\1", header[1:-1])


def _time_in(text: object) -> object:
    """A strict body parses no text as a time, and a lax one would take a number too."""
    return datetime.fromisoformat(text) if isinstance(text, str) else text


def _is_start(time: datetime) -> datetime:
    start_time(time)
    return time


_IS_ID = AfterValidator(lambda text: check_id(text, "it"))

Id = Annotated[str, Field(min_length=1), _IS_ID]
Reason = Annotated[str, Field(min_length=1, max_length=LONGEST_REASON)]
Segment = Annotated[str, Path(description="Percent-encoded, slashes too."), AfterValidator(unquote), _IS_ID]
Private = Annotated[dict[str, Any], AfterValidator(check_private)]
Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]
Cursor = Annotated[str | None, Query(pattern=f"^{CURSOR}$", description="That of the page before.")]
Count = Annotated[int, Query(ge=0, le=LARGEST_COUNT)]
Types = Annotated[list[str] | None, Query(alias="type", description="Only events of this type. May be repeated.")]
Nodes = Annotated[list[str] | None, Query(alias="node", description="Leave out other nodes' events. May be repeated.")]
After = Annotated[str | None, Query(description="The id of a message.")]
FromRun = Annotated[Id | None, Query(description="The run of the series to start with, unless the reader resumes.")]
LastMessage = Annotated[str | None, Header(alias="Last-Event-ID")]
LastEvent = Annotated[int | None, Header(alias="Last-Event-ID", ge=0, le=LARGEST_COUNT)]
Key = Annotated[
    Annotated[str, AfterValidator(_key_in), _IS_ID] | None,
    Header(alias="Idempotency-Key", description="Becomes the run's id. Bare, or in double quotes."),
]
BulkKey = Annotated[
    Annotated[str, AfterValidator(_key_in), _IS_ID] | None,
    Header(alias="Idempotency-Key", description="Becomes the action's id. Bare, or in double quotes."),
]
SignalKey = Annotated[
    Annotated[str, AfterValidator(_key_in), _IS_ID] | None,
    Header(alias="Idempotency-Key", description="Becomes the signal's id. Bare, or in double quotes."),
]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Attributed(_Body):
    by: Id | None = None
    """Who asks. It is recorded as a name that the caller has only stated."""
    reason: Reason | None = None


class _Joining(_Body):
    series: Id | None = None
    """The runs of a series go one at a time, in the order in which they were accepted."""
    if_busy: IfBusy = "queue"
    """What this run does if the series has one that has not ended."""


class Submission(_Joining):
    graph: Id
    input: dict[str, Any] = {}
    id: Id | None = None
    """The same as an `Idempotency-Key`, for an id that a header cannot carry."""
    deadline: float | None = Field(None, gt=0, allow_inf_nan=False)
    """In seconds."""
    priority: Priority = "normal"
    labels: Annotated[dict[str, str | int | float | bool], AfterValidator(check_labels)] = {}
    start_at: Annotated[AwareDatetime, BeforeValidator(_time_in), AfterValidator(_is_start)] | None = None
    refresh: list[Id] = []
    """The cached nodes that are to compute anew."""


class Cancel(Attributed):
    undo: bool = True
    """False undoes nothing, and stops any undoing that is under way."""


class Retry(Attributed):
    nodes: list[str] = []
    """Failures that `on_error` handled, to be retried as well."""
    fresh: bool = False
    """With new idempotency keys and empty journals."""
    private: Private = {}


class Fork(_Joining, Attributed):
    wave: int = Field(ge=0)
    patch: dict[str, Any] = {}
    private: Private = {}
    id: Id | None = None


class Answer(Attributed):
    value: Any
    fingerprint: str | None = None
    """That of the question as it was read. If the question has another by now, the answer is refused."""


class RunSignal(Attributed):
    name: Id
    value: Any = None
    id: Id | None = None
    """A signal with the name and id of an earlier one is dropped."""


class KeyedSignal(RunSignal):
    match: Id | int
    """The key that a run waits for."""
    keep: float = Field(KEEP_SECONDS, ge=1, le=LONGEST_KEEP)
    """For how many seconds the signal waits for such a run, and its id is remembered."""


class TokenRequest(_Body):
    expires_in: float = Field(default=LIFETIME, ge=1, le=LONGEST_LIFETIME)
    """In seconds."""
    nodes: list[Id] | None = None
    """The nodes whose stream it shows. By default, all."""
    data: list[Id] = []
    """The types of stream data that it shows beside text, or "*"."""
    answer: list[Id] = []
    """The nodes whose questions its holder may answer."""
    approve: list[Id] = []
    """The tools whose calls its holder may approve."""
    cancel: bool = False
    user: Id | None = None
    """Is recorded with its holder's requests."""


class StreamToken(BaseModel):
    token: str


class EndUserCancel(_Body):
    run_id: Id | None = None
    """Which run of the token's series. By default, the one whose turn it is."""


class EndUserAnswer(EndUserCancel):
    question: Id
    value: Any
    fingerprint: str | None = None
    """That of the question as it was read. If the question has another by now, the answer is refused."""


class SignIn(_Body):
    token: str


@dataclass(frozen=True, kw_only=True)
class RunView(RunSummary):
    result: dict[str, Any] | None
    """`None` while it is running, or if it failed without one."""
    error: str | None = None
    """Why it failed without a result. The failures of nodes are in the result's `errors`."""


@dataclass(frozen=True)
class SessionView:
    read_only: bool
    token_required: bool
    name: str | None
    """The name under which the caller's requests are recorded, if a token or a proxy gives one."""
    roles: dict[Role, Graphs]
    """For each role that the caller has, "*" or the names of its graphs."""


@dataclass(frozen=True)
class Health:
    status: str = "ok"


class Listing(BaseModel, Generic[T]):
    items: list[T]
    cursor: str | None = Field(default=None, description="Send it back for the next page. On the last it is null.")
