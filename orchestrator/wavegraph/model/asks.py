"""What a node can wait for. Each kind of wait has a class here, and its rules in `engine/waits/`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import Discriminator, Tag

from wavegraph.model.codec import digest
from wavegraph.model.state import HANDLE, Ref, Schema


@dataclass(frozen=True, slots=True)
class Question:
    """A question for a person. Format 1 knows no other kind of wait, so this one does not store its `kind`."""

    kind: ClassVar[Literal["question"]] = "question"
    id: str
    question: str
    schema: Schema | None = None
    metadata: Ref = "null"
    timeout: float | None = None
    default: Ref | None = None
    typed: bool = False
    """The schema was made from a type, which judges the answer when the node starts again."""
    aliased: bool = False
    """That type has fields with aliases, which the schema does not show."""
    refusal: str | None = None
    """Why that type refused the last answer. `question` then ends with the `refusal_note`."""


@dataclass(frozen=True, slots=True)
class Signature:
    """The call that began a wait. A replay must make the same call, or it would get a result meant for another."""

    text: str
    """The call as people see it, such as `ctx.sleep(60)`. It is short, and holds no private value."""
    digest: str = ""
    """Of the arguments that must be the same in a replay."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextAsk:
    """What every wait on `ctx` has. A subclass adds a `kind` with no default, since a default would not be stored."""

    keeps_first_call: ClassVar[bool] = True
    """A wait that is opened again is the same call. If not, it is a new one, and its arguments may differ."""
    id: str
    signature: Signature
    timeout: float | None = None
    default: Ref | None = None
    """The result at the timeout. Without one, the node then fails."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sleep(ContextAsk):
    """It has either a `timeout` or an `until`."""

    kind: Literal["sleep"]
    until: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Receive(ContextAsk):
    kind: Literal["receive"]
    names: list[str]
    match: str | None = None
    schema: Schema | None = None
    typed: bool = False
    aliased: bool = False
    """These three are as in `Question`."""
    refusal: str | None = None
    """Why the node has refused the signal that this wait gave it. Only a report has one."""
    due: float | None = None
    """When it times out. The engine notes this, so that a refusal does not begin the timeout again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CeleryTask(ContextAsk):
    """A task of the user's own Celery app, or a chain of them."""

    keeps_first_call: ClassVar[bool] = False
    kind: Literal["task"]
    app: str
    """The name of the app, by which a worker finds it again."""
    module: str
    """Where the first task is defined, or "" if the node had only its name."""
    names: list[str]
    ids: list[str]
    """With `names`, one for each task, in the order in which they run."""
    longest_pause: float
    """Between two polls. It is well below the time for which the app keeps a result."""

    @property
    def name(self) -> str:
        return self.names[-1]

    @property
    def task_id(self) -> str:
        return self.ids[-1]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChildAsk(ContextAsk):
    """`ctx.call` or `ctx.spawn`."""

    kind: Literal["call", "spawn"]
    graph: str
    run_id: str
    input: Ref
    """Its public keys, as one object."""
    private: dict[str, Ref] = field(default_factory=dict)
    """The handles of its private keys. Each start of the node gives the same handles their values again."""

    @property
    def program_handle(self) -> Ref:
        """In one process, the private value under this handle is the program of the `Graph` that the node passed."""
        return HANDLE + digest(self.id)


def _kind_of(ask: Any) -> str:
    return ask.get("kind", Question.kind) if isinstance(ask, dict) else getattr(ask, "kind", Question.kind)


Ask: TypeAlias = Annotated[
    Annotated[Question, Tag("question")]
    | Annotated[Sleep, Tag("sleep")]
    | Annotated[Receive, Tag("receive")]
    | Annotated[CeleryTask, Tag("task")]
    | Annotated[ChildAsk, Tag("call")]
    | Annotated[ChildAsk, Tag("spawn")],
    Discriminator(_kind_of),
]
